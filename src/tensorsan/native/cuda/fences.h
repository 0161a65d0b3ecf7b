// Memory with unmapped addresses on both sides, for --exact. Each piece costs a whole granule, usually 2 MiB.
// Needs the state lock, and may let go of it.
#pragma once

#include "state.h"

namespace tensorsan {

// At least `bytes`, ending at a fence. Empty if the device has no more to spare, or is too busy to map any.
Range fenced_allocate(int device, size_t bytes);
// How far before its fence a block must end.
size_t fence_gap(int device);
// Work may still be queued on it, so it is used again only once its streams have been idle.
void fenced_free(const Block& block);
size_t fenced_bytes(int device);
// Gives the driver back what is not in use.
void fenced_trim();
// Lets `peer` reach the fenced memory of `device`, now and later.
void fenced_share(int device, int peer);

}  // namespace tensorsan
