/* The source of uninitialized-read: fills what `empty` returns with the pattern, and finds what is left of it. */
#pragma once

#include "context/threads.h"
#include "detect/uninitialized/marks.h"
#include "os/untouched.h"

/* Fills a new block from `offset` on. Pages of a large one that nothing has touched are left until they are used,
 * unless it `is_wanted` at once. */
void uninit_fill(Block *block, size_t offset, const DType *dtype, const Site *origin, bool is_wanted);
/* For a block that has the pattern in it already. */
void uninit_mark(Block *block, const DType *dtype, const Site *origin);
/* The same for one that has just been given bad values, in `view`. */
void uninit_pass_on(Block *block, const View *view, const DType *dtype, Mark mark);
/* Before a block is freed: its next owner must not find the pattern. */
void uninit_release(Block *block);

typedef enum {
  FILL_TO_WRITE,
  FILL_TO_READ,
  FILL_FOR_FOREIGN_CODE,
  FILL_TO_WAIT, /* Nothing is filled, but another thread that is filling finishes first. */
} FillNeed;

/* Fills the pages that were left, as far as the running call is about to touch them anyway. */
void uninit_prepare(Thread *thread, Block *block, const View *view, FillNeed need);
/* Makes the view fit for NumPy, which warns of arithmetic on a signalling NaN. */
void uninit_quieten(Block *block, const View *view);

/* Whether any may be left. Takes the mark off if not. */
bool uninit_remains(Block *block);
/* Whether the view's bad elements are NaNs, which arithmetic passes on by itself. */
bool uninit_is_nan(const Block *block, const View *view);
bool uninit_is_in(const Block *block, const View *view);
/* Whether there is so much of the pattern that it cannot be data. */
bool uninit_is_surely_in(const Block *block, const View *view, const DType *dtype);
void uninit_visit_touched(const Block *block, Span span, SpanVisitor visit, void *context);
/* For searches of a whole block that only improve the blame: the first ones, and then one in 64. */
bool uninit_scan_is_due(Block *block);
/* Narrow integers are known only by their place in a word and by their neighbours, which a copy need not keep. So once
 * there is a copy, the pattern stays in both: zeros in just one would make them differ. */
bool uninit_must_stay(const Block *block, const DType *dtype);
/* Sets the view's uninitialized elements to a harmless value. False if that is not certainly safe. */
bool uninit_defuse(Thread *thread, Block *block, const View *view);

/* How much of a view is bad. Only on a device can that be unknown. */
typedef enum { EXTENT_NONE, EXTENT_UNKNOWN, EXTENT_PART, EXTENT_ALL } Extent;

/* The bad elements of a view. */
typedef struct {
  Extent extent;
  Mark mark;
  bool has_pattern; /* And not only flags in a shadow. */
  View flags;       /* To be freed. Uniform for EXTENT_ALL, and without data if there are too many. */
} Bad;

Bad uninit_examine(Block *block, const View *view, bool with_pattern);
/* How many there are. */
size_t uninit_count(Block *block, const View *view);
