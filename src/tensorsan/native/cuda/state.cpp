#include "state.h"

#include <algorithm>
#include <set>

namespace tensorsan {
namespace {

constexpr size_t kUsesKept = 8;

struct Texts : std::set<std::string> {};

}  // namespace

State& state = immortal<State>();
const DeviceCore* core;

const BlockPtr& block_at(Address address) {
  static const BlockPtr none;
  const auto after = state.blocks.upper_bound(address);
  if (after == state.blocks.begin()) return none;
  const BlockPtr& block = std::prev(after)->second;
  return block->outer.holds(address) ? block : none;
}

Order::Stream& stream_of(int device, Handle handle) {
  static char legacy[kMaxDevices];
  thread_local char own[kMaxDevices];
  const bool is_legacy = !handle || handle == kLegacyStream;
  const void* key = is_legacy ? &legacy[device] : handle == kPerThreadStream ? &own[device] : handle;
  if (Order::Stream* known = state.order.find(key)) return *known;
  unsigned flags = 0;  // If in doubt it is blocking, which orders more.
  if (key == handle && !state.captures) {
    const OnDevice context(device);
    driver.cuStreamGetFlags(handle, &flags);
  }
  const auto kind = is_legacy                    ? Order::Kind::kLegacy
                    : flags & kStreamNonBlocking ? Order::Kind::kNonBlocking
                                                 : Order::Kind::kBlocking;
  Order::Stream& stream = state.order.add(device, key, kind);
  stream.handle = is_legacy ? nullptr : handle;
  return stream;
}

void note_use(Block& block, const Use& use) {
  // Whatever races with the earlier use also races with this one.
  const auto superseded = [&](const Use& earlier) {
    return earlier.moment.stream == use.moment.stream && earlier.writes <= use.writes &&
           use.range.covers(earlier.range) && (use.solid || use.range.start == earlier.range.start) &&
           !earlier.kernel >= !use.kernel;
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
