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
// torch's current stream.
Handle current_stream(int device);
void release_quarantine();
// Whether memory between our blocks is free, and not someone's whom we do not know, such as a caller of raw_alloc.
bool is_free_between_blocks(Range range);
void note_older_allocations();

// What to take off torch's statistics to get the program's own. The pairs are for the small and the large pool.
struct Overhead {
  std::atomic<int64_t> bytes[2], requested[2], blocks[2];
  std::atomic<int64_t> failures;
  // The program's own allocated bytes.
  std::atomic<int64_t> total_with_overhead, peak;
};

Overhead& overhead_of(int device);

}  // namespace tensorsan
