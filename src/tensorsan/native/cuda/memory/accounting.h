// Follows what torch's caching allocator counts, so that the program's statistics leave out tensorsan's memory.
#pragma once

#include "cuda/memory/block.h"

namespace tensorsan {

// What to take off torch's statistics to get the program's own. The pairs are for the small and the large pool.
struct Overhead {
  std::atomic<int64_t> bytes[2], requested[2], blocks[2];
  std::atomic<int64_t> failures;
  // The program's own allocated bytes.
  std::atomic<int64_t> total_with_overhead, peak;
};

// The allocation that this thread is making, as the program asked for it and as torch counted it.
extern thread_local size_t asked_bytes, charged_bytes;

// Returns whether torch reports the sizes of its blocks.
bool follow_usage();
Overhead& overhead_of(int device);
int64_t own_bytes(const Overhead& overhead);
void update_peak(Overhead& overhead);

// torch counts a block with its redzones until we release it. The program should see the data until it frees it.
void charge_outer(const Block& block, int sign);
void charge_data(const Block& block, int sign);

// Whether memory between our blocks is free, and not someone's whom we do not know, such as a caller of raw_alloc.
bool is_free_between_blocks(Range range);
void note_older_allocations();
void accounting_after_fork();

}  // namespace tensorsan
