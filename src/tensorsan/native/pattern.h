/* The bytes that stand for "nothing wrote this", and the search for them. Needs no Python.
 *
 * Floats get a signalling NaN. A copy keeps it as it is and arithmetic makes it quiet, so the two can be told apart
 * afterwards. Integers get a large value, which a sum of small ones leaves near. */
#pragma once

#include "view.h"

typedef enum { PATTERN_UNTOUCHED = 1, PATTERN_COMPUTED = 2, PATTERN_ANY = 3 } PatternMatch;

void pattern_fill(Span span, const DType *dtype);
/* The first element inside `window` that holds the pattern for `dtype`, or NULL. Looks no further than the storage. */
char *pattern_find(const View *view, Span window, const DType *dtype, PatternMatch match);
/* Whether a number is the pattern of a floating-point `dtype`, or was computed from it. */
bool pattern_in_number(double number, const DType *dtype);
/* Counts the elements that hold the untouched pattern, and sets each to `replacement` unless that is NULL. */
size_t pattern_count(const View *view, const DType *dtype, const void *replacement);
/* After a conversion: gives each element of `to` its own dtype's pattern where `from`, of the same sizes, has it. */
void pattern_carry(const View *from, const View *to);
