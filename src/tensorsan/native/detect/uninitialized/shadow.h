/* Flags for the bad elements of a block that do not show it themselves, such as the result of comparing a NaN.
 *
 * A shadow must never outlast the values that it describes. So it is kept only for blocks that nobody but torch's
 * operators is expected to write, and it is dropped if the block's bytes have changed in any other way. */
#pragma once

#include "detect/uninitialized/marks.h"

/* Sets `flags`, which has the view's sizes, where the shadow's are set. Returns how many are, and their mark. */
size_t shadow_read(Block *block, const View *view, const View *flags, Mark *mark);
/* Whether the flagged elements were computed, and not only left unwritten or copied. */
bool shadow_is_computed(Block *block);
/* Call this before an operator writes to the view, and `shadow_write` or `shadow_take_digest` after. */
void shadow_clear(Block *block, const View *view);
/* `flags` has the view's sizes. */
void shadow_write(Block *block, const View *view, const View *flags, Mark mark);
/* For flags that cannot be kept. */
void shadow_count_unchecked(void);
void shadow_take_digest(Block *block);
void shadow_drop(Block *block);
