// use-after-free, wrong-device and overruns that show in the arguments alone. Needs the state lock.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

// Returns whether the work can run without ending the context or harming another tensor.
bool check_pointers(const Launch& launch);
// A launch that has passed that check is given the block.
void note_given_to_launch(const Block& block);

// A tensor made by from_blob may outlive its block, or claim more than the block has. Returns whether it is sound.
bool check_storage(const Block& block, const Operand& tensor);

}  // namespace tensorsan
