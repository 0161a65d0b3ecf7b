/* uninitialized-read: marks the blocks that `empty` returns, follows copies of them, and objects to arithmetic. */
#pragma once

#include "arguments.h"

void poison_block(Block *block, const DType *dtype, const Site *origin);
/* For a block that has the pattern in it already. */
void poison_mark(Block *block, const DType *dtype, const Site *origin);
/* The same from an offset on. */
void poison_tail(Block *block, size_t offset, const DType *dtype, const Site *origin);
/* Whether any is left. Takes the mark off if not. */
bool poison_remains(Block *block);
void poison_spread(const Block *from, Block *to);
/* The same after a copy into another dtype, which has changed the pattern's bits. */
void poison_convert(Block *source, const View *from, Block *block, const View *to);
/* Whether nothing at all has been written to the view. */
bool poison_fills(const Block *block, const View *view);

/* Records a warning if the running call is about to compute with unwritten elements of the view. */
void poison_check_read(Block *block, const View *view);
/* Records a warning if the view shows that the call which just ran has computed with them. */
void poison_check_computed(const Block *source, Block *block, const View *view);
void poison_after_foreign_call(Boundary *boundary);
