// Finds the addresses among a kernel's arguments, and objects to those that it must not be given.
#pragma once

#include "launch.h"

namespace tensorsan {

// Reads a kernel's name and arguments. `values` and `extra` are those of cuLaunchKernel.
void read_kernel(Launch& launch, Handle function, void** values, void** extra);

// The rest needs the state lock.
void find_pointers(Launch& launch);
// Adds the addresses that small integer tensors hold. The device must be idle.
void find_pointers_in_tables(Launch& launch);
// Returns whether the work can run without ending the context or harming another tensor.
bool check_pointers(const Launch& launch);
// The block whose address, cut to 32 bits, is one of the parameters.
const Block* truncated_pointer(const Launch& launch);

}  // namespace tensorsan
