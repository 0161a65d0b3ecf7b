#include "cuda/memory/block.h"

namespace tensorsan {

std::map<Address, BlockPtr>& all_blocks() { return immortal<std::map<Address, BlockPtr>>(); }

void add_block(const BlockPtr& block) {
  constexpr uint64_t kFirstId = uint64_t{1} << 62;  // The core never gets so far with its own.
  block->made_at = ++state.clock;
  block->allocation.id = kFirstId + block->made_at;
  all_blocks()[block->outer.start] = block;
}

const BlockPtr& block_at(Address address) {
  static const BlockPtr none;
  const auto after = all_blocks().upper_bound(address);
  if (after == all_blocks().begin()) return none;
  const BlockPtr& block = std::prev(after)->second;
  return block->outer.holds(address) ? block : none;
}

BlockPtr live_block_at(Address address) {
  const BlockPtr& block = block_at(address);
  return block && block->live() ? block : nullptr;
}

BlockPtr block_starting_at(const void* data) {
  const StateLock lock;
  const BlockPtr& block = block_at(address_of(data));
  return block && block->data.start == address_of(data) ? block : nullptr;
}

}  // namespace tensorsan
