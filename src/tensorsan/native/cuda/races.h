// Work on one stream that nothing orders with work on another. Everything here takes the state lock itself.
#pragma once

#include "launch.h"

namespace tensorsan {

// Checks a use against the earlier ones of its block, and adds it to them. `launch` is null for an operator.
void check_use(Block& block, const Access& use, const Launch* launch);

// Remembers a block that is freed while another stream may be using it, and returns whether it is such a block.
bool note_free(const BlockPtr& block);
// Finds those whose memory torch could have given to a new block.
void note_allocation(Block& fresh);
// That becomes a fault when the new block is used before the streams are ordered.
void check_reuse(Block& fresh, Order::Stream& stream, bool writes);

}  // namespace tensorsan
