#include "zones.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include "accounting.h"
#include "report.h"
#include "scope.h"

namespace tensorsan {
namespace {

constexpr kernels::Word kFreedPattern = 0xFDFDFDFDFDFDFDFD;
constexpr uint8_t kZoneTags = 56;
constexpr size_t kNeighbours = 12, kNeighbourhood = 8 * kMiB, kBodySample = kMiB, kRecentlyExposed = 16;
constexpr size_t kSuspectsKept = 16;

struct RecentlyExposed : std::deque<std::weak_ptr<Block>> {};

size_t distance_between(Range a, Range b) {
  return a.overlaps(b) ? 0 : a.start < b.start ? b.start - a.end : a.start - b.end;
}

// Calls `visit` for the blocks on one side, nearest first, until it returns false.
template <class Visit>
void walk_from(const Block& block, bool upwards, Visit visit) {
  for (auto at = state.blocks.find(block.outer.start); at != state.blocks.end();) {
    if (upwards ? ++at == state.blocks.end() : at-- == state.blocks.begin()) return;
    if (!visit(at->second)) return;
  }
}

// Whatever had its memory before is done with it.
bool is_settled(const Block& block) {
  return block.zones_clean_at || (block.made_at <= idle_since(*block.stream) && !block.may_be_in_others_use());
}

}  // namespace

kernels::Word zone_pattern(uint8_t tag, bool is_after) { return (0xFAFAFA82 + 2 * tag + is_after) * 0x1'0000'0001ull; }

kernels::Word Zones::Patch::pattern() const {
  return kind == kFreed ? kFreedPattern : zone_pattern(block->zone_tag, range.start >= block->data.end);
}

void Zones::Patch::forget_paint() const {
  if (kind == kZone) block->zones_clean_at = 0;
  if (kind == kFreed) block->poisoned_as_freed = false;
}

void note_exposed(const BlockPtr& block) {
  auto& recent = immortal<RecentlyExposed>();
  if (std::any_of(recent.begin(), recent.end(), [&](const auto& known) { return known.lock() == block; })) return;
  recent.push_back(block);
  if (recent.size() > kRecentlyExposed) recent.pop_front();
}

void note_suspect(const Launch& launch) {
  const UncheckedLaunch added = {
      {Scope::responsible_place().site, launch.name}, &stream_of(launch.device, launch.stream), ++state.clock};
  const auto is_same = [&](const UncheckedLaunch& known) {
    return known.place.site == added.place.site && known.place.by == added.place.by && known.stream == added.stream;
  };
  for (const Pointer& pointer : launch.pointers) {
    if (!pointer.is_live()) continue;
    auto& suspects = pointer.block->suspects;
    if (const auto known = std::find_if(suspects.begin(), suspects.end(), is_same); known != suspects.end())
      known->time = added.time;
    else if (suspects.size() < kSuspectsKept)
      suspects.push_back(added);
    else
      suspects.back() = added;
  }
}

const Block* neighbour_without_zones(const Block& block, Range damage) {
  const bool upwards = damage.end > block.data.end;
  const Address end = block.data.start + round_up(block.data.bytes(), 512);
  if (upwards && damage.end <= end) return nullptr;
  size_t distance = upwards ? std::max(damage.start, end) - end : block.data.start - damage.end;
  const Block *previous = &block, *hit = nullptr;
  walk_from(block, upwards, [&](const BlockPtr& next) {
    if (distance_between(previous->outer, next->outer)) return false;
    const size_t size = round_up(next->data.bytes(), 512);
    if (distance < size) {
      hit = next->live() ? next.get() : nullptr;
      return false;
    }
    distance -= size;
    previous = next.get();
    return true;
  });
  return hit;
}

void Zones::add(const BlockPtr& block, bool is_argument) {
  if (!block || block->released || block->device != device_ || !is_settled(*block)) return;
  if (std::count(blocks_.begin(), blocks_.end(), block)) return;
  blocks_.push_back(block);
  for (const Range zone : {block->zone_before(), block->zone_after()})
    if (zone.bytes()) patches_.push_back({Patch::kZone, block, zone});
  if (block->made_at > idle_at_) return;
  const Range body = {block->data.start, std::min(block->data.end, block->data.start + kBodySample)};
  if (!block->live() && block->freed_at <= idle_at_ && !block->shared) patches_.push_back({Patch::kFreed, block, body});
  // No foreign code can have a right to write where it was never given an address. What no operator
  // has returned may be written outside any operator, as a storage that is being copied is.
  if (block->live() && block->returned && !is_argument && !block->exposed.by && !block->shared)
    patches_.push_back({Patch::kBystander, block, body});
}

void Zones::add_argument(const BlockPtr& block) {
  add(block, true);
  if (block->live() && block->device == device_) arguments_.push_back(block);
}

// The unused parts of its segment.
void Zones::add_gaps_around(const BlockPtr& argument) {
  Address start;
  size_t bytes;
  if (!idle_at_ || argument->fenced.start || driver.cuMemGetAddressRange_v2(&start, &bytes, argument->outer.start))
    return;
  const Range reach = {std::max(start, argument->outer.start - kBodySample),
                       std::min(start + bytes, argument->outer.end + kBodySample)};
  Address next = block_at(reach.start) ? block_at(reach.start)->outer.end : reach.start;
  for (auto block = state.blocks.lower_bound(next); next < reach.end; next = block++->second->outer.end) {
    const bool is_last = block == state.blocks.end() || block->first >= reach.end;
    const Range gap = {next, is_last ? reach.end : block->first};
    const auto is_known = [&](const Patch& patch) { return patch.kind == Patch::kGap && patch.range.overlaps(gap); };
    if (gap.bytes() && is_free_between_blocks(gap) && std::none_of(patches_.begin(), patches_.end(), is_known))
      patches_.push_back({Patch::kGap, argument, gap});
    if (is_last) break;
  }
}

void Zones::add_surroundings() {
  for (const BlockPtr& argument : arguments_) {
    add_gaps_around(argument);
    for (const bool upwards : {false, true}) {
      size_t count = 0;
      walk_from(*argument, upwards, [&](const BlockPtr& next) {
        if (++count > kNeighbours || distance_between(argument->outer, next->outer) > kNeighbourhood) return false;
        add(next, false);
        return true;
      });
    }
  }
  for (const auto& recent : immortal<RecentlyExposed>()) add(recent.lock(), false);
}

void Zones::drop_released() {
  const auto is_released = [](const Patch& patch) { return patch.block->released; };
  patches_.erase(std::remove_if(patches_.begin(), patches_.end(), is_released), patches_.end());
}

void Zones::prepare(Batch& batch) {
  static uint8_t next_tag;
  prepared_at_ = ++state.clock;
  drop_released();
  for (const BlockPtr& block : blocks_)
    if (!block->zones_clean_at) block->zone_tag = next_tag = (next_tag + 1) % kZoneTags;
  for (Patch& patch : patches_) {
    patch.is_painted_now = patch.kind == Patch::kZone ? !patch.block->zones_clean_at : !patch.block->poisoned_as_freed;
    patch.job = patch.is_hashed() ? batch.add(kernels::kDigest, patch.range)
                                  : batch.add(patch.is_painted_now ? kernels::kPaint : kernels::kFindOther, patch.range,
                                              patch.pattern());
  }
}

void Zones::report_unseen(const Patch& patch, Range damage, bool is_of_call) const {
  const Block& block = *patch.block;
  const Place suspect = block.suspects.empty() ? Place{} : block.suspects.front().place;
  const Site* culprit = is_of_call ? nullptr : suspect.site ? suspect.site : block.made.site;
  report(Severity::kError, patch.kind == Patch::kFreed ? "cuda-freed" : "cuda-overrun", culprit, [&](Fields& f) {
    f.block("block", &block).range(patch.kind == Patch::kFreed ? "written" : "range", damage).number("writes", 1);
    if (!is_of_call) f.site("noticed", Scope::responsible_place().site).number("unseen", 1).text("kernel", suspect.by);
    if (block.suspects.size() > 1)
      f.number("suspects", block.suspects.size()).site("last", block.suspects.back().place.site);
  });
}

void Zones::take_baseline(const Batch& batch, uint64_t called_at) {
  const Patch* nearest = nullptr;
  const auto distance = [&](const Patch& patch) {
    return std::pair(patch.kind,
                     distance_between(patch.block->data, {batch[patch.job].first, batch[patch.job].last + 8}));
  };
  const auto is_damaged = [&](const Patch& p) { return !p.is_hashed() && !p.is_painted_now && batch[p.job].sum; };
  for (const Patch& patch : patches_)
    if (is_damaged(patch) && (!nearest || distance(patch) < distance(*nearest))) nearest = &patch;
  const bool is_of_call =
      nearest && called_at && nearest->block->zones_clean_at > called_at && nearest->block->suspects.empty();
  for (Patch& patch : patches_) {
    if (patch.kind == Patch::kZone) patch.block->zones_clean_at = ++state.clock;
    if (patch.kind == Patch::kFreed) patch.block->poisoned_as_freed = true;
    if (patch.is_hashed()) patch.digest = batch[patch.job].sum;
  }
  for (const Patch& patch : patches_)
    if (is_damaged(patch)) patch.forget_paint();
  if (nearest) report_unseen(*nearest, batch.found(nearest->job), is_of_call);
  const auto had_ended = [&](const UncheckedLaunch& suspect) {
    const uint64_t idle_at = idle_since(*suspect.stream);
    return suspect.time <= idle_at && idle_at < prepared_at_;
  };
  for (const BlockPtr& block : blocks_)
    block->suspects.erase(std::remove_if(block->suspects.begin(), block->suspects.end(), had_ended),
                          block->suspects.end());
}

void Zones::search(Batch& batch) {
  drop_released();
  const auto is_stale = [](const Patch& patch) {
    const Block& block = *patch.block;
    return !(patch.kind == Patch::kZone    ? block.zones_clean_at
             : patch.kind == Patch::kFreed ? block.poisoned_as_freed
                                           : block.live());
  };
  patches_.erase(std::remove_if(patches_.begin(), patches_.end(), is_stale), patches_.end());
  for (Patch& patch : patches_)
    patch.job = patch.is_hashed() ? batch.add(kernels::kDigest, patch.range)
                                  : batch.add(kernels::kFindOther, patch.range, patch.pattern());
}

const Block* Zones::nearest_argument(Range damage, size_t& distance) const {
  const Block* nearest = nullptr;
  for (const BlockPtr& argument : arguments_) {
    // Running past the end is the more common fault, so distance before the start counts double.
    const size_t away = distance_between(argument->data, damage) * (damage.start < argument->data.start ? 2 : 1);
    if (!nearest || away < distance) {
      nearest = argument.get();
      distance = away;
    }
  }
  return nearest;
}

bool Zones::report_damage(const Batch& batch, const Launch* launch, bool alone) {
  struct Damage {
    const Patch* patch;
    Range range;
    const Block* source;
    size_t distance;
  };
  std::vector<Damage> found;
  for (const Patch& patch : patches_) {
    const bool changed = patch.is_hashed() ? alone && batch[patch.job].sum != patch.digest : batch[patch.job].sum != 0;
    if (!changed) continue;
    Damage damage = {&patch, patch.is_hashed() ? patch.range : batch.found(patch.job), nullptr, 0};
    damage.source = nearest_argument(damage.range, damage.distance);
    // Damage that touches a block's own data comes from that block, however the work reached it.
    if (patch.kind == Patch::kZone && !distance_between(patch.block->data, damage.range) && patch.block->exposed.by &&
        damage.distance) {
      damage.source = patch.block.get();
      damage.distance = 1;
    }
    patch.forget_paint();
    found.push_back(damage);
  }
  if (found.empty()) return false;

  // One wild loop damages much. Its start says most, and a freed block counts only if nothing led up to it.
  const auto rank = [](const Damage& d) {
    return std::tuple(d.patch->kind == Patch::kFreed, d.distance, d.patch->is_hashed());
  };
  const Damage& first =
      *std::min_element(found.begin(), found.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  const Block* damaged = first.patch->block.get();
  // A launch that could not be waited for may have been running beside this one.
  const bool is_launchs_own = launch && std::count(arguments_.begin(), arguments_.end(), first.patch->block);
  if (!alone && !damaged->suspects.empty() && !is_launchs_own) {
    report_unseen(*first.patch, first.range, false);
    return true;
  }
  if (first.patch->kind == Patch::kFreed) {
    report(Severity::kError, "cuda-freed", nullptr,
           [&](Fields& f) { f.block("block", damaged).range("written", first.range).launch(launch); });
    return true;
  }
  const Block* source = first.source ? first.source : damaged;
  const bool is_far = first.patch->is_hashed();
  report(Severity::kError, "cuda-overrun", nullptr, [&](Fields& f) {
    f.block("block", source).range("range", first.range).number("writes", 1).launch(launch);
    if (!is_far) f.block("spared", neighbour_without_zones(*source, first.range));
    f.number("far", is_far).block("hit", first.patch->kind == Patch::kBystander ? damaged : nullptr);
  });
  return true;
}

}  // namespace tensorsan
