/* The bytes that stand for "nothing wrote this", and the search for them.
 *
 * Floats get a signalling NaN. A copy keeps it as it is and arithmetic makes it quiet, so the two can be told apart
 * afterwards. Integers get a value far from zero, which a sum of small ones leaves near. */
#pragma once

#include "base/view.h"

typedef struct {
  size_t unit;
  uint64_t bits; /* Repeated to fill a word. */
  uint64_t mask; /* The bits that arithmetic leaves alone. */
  bool is_rare;  /* One unit is evidence enough. */
} Pattern;

typedef enum { PATTERN_UNTOUCHED = 1, PATTERN_COMPUTED = 2, PATTERN_ANY = 3 } PatternMatch;

Pattern pattern_for(const DType *dtype);
/* Whether the two have the same pattern, as a complex type and its parts do. */
bool pattern_is_shared(const DType *a, const DType *b);

/* A quiet NaN is for memory that NumPy can see: it warns of any arithmetic on a signalling one. */
void pattern_fill_as(Span span, const DType *dtype, bool is_quiet);
static inline void pattern_fill(Span span, const DType *dtype) { pattern_fill_as(span, dtype, false); }
/* The first element inside `window` that holds the pattern for `dtype`, or NULL. Looks no further than the storage. */
char *pattern_find(const View *view, Span window, const DType *dtype, PatternMatch match);
/* Counts the elements that hold the pattern, and sets each to `replacement` unless that is NULL. An integer that is
 * only near it does not count. */
size_t pattern_count(const View *view, const DType *dtype, const void *replacement);
/* Sets the flag of each element that holds the pattern or was computed from it. `flags` has the view's sizes. */
void pattern_flag(const View *view, const DType *dtype, const View *flags);
