// index-out-of-range for torch's operators, whose kernels check their indices with a device-side assert.
//
// A kernel of ours runs just before theirs and leaves its verdict in pinned memory, so the host never has to wait.
#pragma once

#include "cuda/driver/core.h"

namespace tensorsan {

// Needs the state lock.
void check_indices(const DeviceCall& call);
// The same for a compiled graph, outside any capture. Takes the state lock.
void check_given_indices(const DeviceIndices* given);
// Looks whether a verdict has arrived. Cheap.
void report_bad_indices();
// For a program that ends without having waited for its last operators.
void wait_for_index_checks();

}  // namespace tensorsan
