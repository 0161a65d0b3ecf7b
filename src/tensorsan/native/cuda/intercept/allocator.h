// Puts redzones around the blocks of torch's caching allocator.
//
// Allocating and freeing give the GPU no work: redzones are painted when a foreign launch first comes near them.
#pragma once

#include "cuda/driver/core.h"

namespace tensorsan {

// Returns why it could not be done, or null.
const char* wrap_allocator();
// Whether torch still uses the allocator that was wrapped.
bool allocator_is_wrapped();

}  // namespace tensorsan
