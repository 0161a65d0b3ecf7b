// Memory between guards, which are unmapped addresses, for --exact. Each piece costs a whole granule, usually 2 MiB.
// Needs the state lock, and may let go of it.
#pragma once

#include <set>

#include "cuda/memory/block.h"

namespace tensorsan {

// At least `bytes`, ending at a guard. Empty if the device has no more to spare, or is too busy to map any.
Range guarded_allocate(int device, size_t bytes);
// How far before its guard a block must end.
size_t guard_gap(int device);
// Work may still be queued on it, so it is used again only once its own streams and `users` have been idle.
void guarded_free(const Block& block, std::set<const Order::Stream*> users);
size_t guarded_bytes(int device);
// Gives the driver back what is not in use.
void guarded_trim();
// Lets `peer` reach the guarded memory of `device`, now and later.
void guarded_share(int device, int peer);

}  // namespace tensorsan
