// The life of a block: it is adopted, freed, perhaps kept in the quarantine, and released.
#pragma once

#include "cuda/memory/block.h"

namespace tensorsan {

// `block` has its device, its ranges and its owner.
void adopt_block(Block block);
// The program has let go of it.
void free_block(const BlockPtr& block);
// Gives back all the memory that we can spare.
void release_quarantine();

// The address of a view escapes other than to a foreign call. Without a dtype, it stands for all of the storage.
void address_escaped(const View* view, Escape how, Place place);

}  // namespace tensorsan
