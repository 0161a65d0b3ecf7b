// Memory with unmapped addresses on both sides, for --exact. Each piece costs a whole granule, usually 2 MiB.
// Needs the state lock.
#pragma once

#include "scanner.h"

namespace tensorsan {

// At least `bytes`, ending at a fence. Empty if the device has no more to spare.
Range fenced_allocate(int device, size_t bytes);
// Work may still be queued on it, so it is used again only after the device has been waited for.
void fenced_free(int device, Range memory);
size_t fenced_bytes(int device);
// Gives the driver back what is not in use.
void fenced_trim();
// Lets `peer` reach the fenced memory of `device`, now and later.
void fenced_share(int device, int peer);

}  // namespace tensorsan
