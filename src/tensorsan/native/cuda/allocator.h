// Puts red zones around the blocks of torch's caching allocator, and holds back freed ones whose address got out.
//
// Allocating and freeing give the GPU no work: zones are painted when a foreign launch first comes near them.
#pragma once

#include "state.h"

namespace tensorsan {

// Returns why it could not be done, or null.
const char* wrap_allocator();
// Whether torch still uses the allocator that was wrapped.
bool allocator_is_wrapped();
void release_quarantine();

}  // namespace tensorsan
