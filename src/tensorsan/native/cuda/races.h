// Work on one stream that nothing orders with work on another. Everything here takes the state lock itself.
#pragma once

#include "launch.h"

namespace tensorsan {

// Checks a use against the earlier ones of its block, and adds it to them. `launch` is null for an operator.
void check_use(Block& block, const Use& use, const Launch* launch);

// Remembers a block that is freed while another stream may be using it.
void note_free(const BlockPtr& block);
// That becomes a fault if torch could hand its memory out again before the streams are ordered.
void check_reuse(const Block& fresh);

}  // namespace tensorsan
