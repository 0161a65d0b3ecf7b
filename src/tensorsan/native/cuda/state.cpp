#include "state.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tensorsan {
namespace {

constexpr size_t kUsesKept = 8;

struct Texts : std::set<std::string> {};

thread_local int lock_depth;

}  // namespace

State& state = immortal<State>();
const DeviceCore* core;

StateLock::StateLock() {
  if (!lock_depth++) state.mutex.lock();
}

StateLock::~StateLock() {
  if (!--lock_depth) state.mutex.unlock();
}

Unlocked::Unlocked() : depth_(std::exchange(lock_depth, 0)) {
  if (depth_) state.mutex.unlock();
}

Unlocked::~Unlocked() {
  if (depth_) state.mutex.lock();
  lock_depth = depth_;
}

const BlockPtr& block_at(Address address) {
  static const BlockPtr none;
  const auto after = state.blocks.upper_bound(address);
  if (after == state.blocks.begin()) return none;
  const BlockPtr& block = std::prev(after)->second;
  return block->outer.holds(address) ? block : none;
}

void note_use(Block& block, const Access& use) {
  // Whatever races with the earlier use also races with this one.
  const auto superseded = [&](const Access& earlier) {
    return earlier.moment.stream == use.moment.stream && earlier.writes <= use.writes &&
           use.range.covers(earlier.range) && (use.solid || use.range.start == earlier.range.start) &&
           !earlier.kernel >= !use.kernel && use.is_exact >= earlier.is_exact;
  };
  auto& uses = block.uses;
  uses.erase(std::remove_if(uses.begin(), uses.end(), superseded), uses.end());
  if (uses.size() == kUsesKept) uses.erase(uses.begin());
  uses.push_back(use);
}

Place current_place() {
  Place place;
  place.site = core->current_site(&place.by);
  return place;
}

const char* keep(const std::string& text) {
  const StateLock lock;
  return immortal<Texts>().insert(text).first->c_str();
}

}  // namespace tensorsan
