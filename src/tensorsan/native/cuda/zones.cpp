#include "zones.h"

#include <algorithm>
#include <deque>
#include <tuple>

#include "accounting.h"
#include "report.h"

namespace tensorsan {
namespace {

constexpr kernels::Word kZonePattern = 0xFAFAFAFAFAFAFAFA, kFreedPattern = 0xFDFDFDFDFDFDFDFD;
constexpr size_t kNeighbours = 12, kNeighbourhood = 8 * kMiB, kBodySample = kMiB, kRecentlyExposed = 16;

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

}  // namespace

void note_exposed(const BlockPtr& block) {
  auto& recent = immortal<RecentlyExposed>();
  if (std::any_of(recent.begin(), recent.end(), [&](const auto& known) { return known.lock() == block; })) return;
  recent.push_back(block);
  if (recent.size() > kRecentlyExposed) recent.pop_front();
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
    if (distance < size) return hit = next->live() ? next.get() : nullptr, false;
    return distance -= size, previous = next.get(), true;
  });
  return hit;
}

void Zones::add(const BlockPtr& block, bool is_argument) {
  if (!block || block->released || block->device != device_ || block->made_at > idle_at_) return;
  if (std::count(blocks_.begin(), blocks_.end(), block)) return;
  blocks_.push_back(block);
  for (const Range zone : {block->zone_before(), block->zone_after()})
    if (zone.bytes()) patches_.push_back({Patch::kZone, block, zone});
  const Range body = {block->data.start, std::min(block->data.end, block->data.start + kBodySample)};
  if (!block->live() && block->freed_at <= idle_at_ && !block->shared) patches_.push_back({Patch::kFreed, block, body});
  // No foreign code can have a right to write where it was never given an address.
  if (block->live() && !is_argument && !block->exposed.by && !block->shared)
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
  if (argument->fenced.start || driver.cuMemGetAddressRange_v2(&start, &bytes, argument->outer.start)) return;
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
        return add(next, false), true;
      });
    }
  }
  for (const auto& recent : immortal<RecentlyExposed>()) add(recent.lock(), false);
}

void Zones::prepare(Batch& batch) {
  for (Patch& patch : patches_) {
    if (patch.kind == Patch::kZone && !patch.block->zones_painted)
      batch.add(kernels::kPaint, patch.range, kZonePattern);
    if (patch.kind == Patch::kFreed && !patch.block->poisoned_as_freed)
      batch.add(kernels::kPaint, patch.range, kFreedPattern);
    if (patch.is_hashed()) patch.job = batch.add(kernels::kDigest, patch.range);
  }
}

void Zones::take_baseline(const Batch& batch) {
  for (Patch& patch : patches_) {
    if (patch.kind == Patch::kZone) patch.block->zones_painted = true;
    if (patch.kind == Patch::kFreed) patch.block->poisoned_as_freed = true;
    if (patch.is_hashed()) patch.digest = batch[patch.job].sum;
  }
}

void Zones::search(Batch& batch) {
  const auto stale = [](const Patch& patch) {
    const Block& block = *patch.block;
    return block.released || !(patch.kind == Patch::kZone    ? block.zones_painted
                               : patch.kind == Patch::kFreed ? block.poisoned_as_freed
                                                             : block.live());
  };
  patches_.erase(std::remove_if(patches_.begin(), patches_.end(), stale), patches_.end());
  for (Patch& patch : patches_) {
    patch.job = patch.is_hashed() ? batch.add(kernels::kDigest, patch.range)
                                  : batch.add(kernels::kFindOther, patch.range,
                                              patch.kind == Patch::kZone ? kZonePattern : kFreedPattern);
  }
}

const Block* Zones::nearest_argument(Range damage, size_t& distance) const {
  const Block* nearest = nullptr;
  for (const BlockPtr& argument : arguments_) {
    // Running past the end is the more common fault, so distance before the start counts double.
    const size_t away = distance_between(argument->data, damage) * (damage.start < argument->data.start ? 2 : 1);
    if (!nearest || away < distance) nearest = argument.get(), distance = away;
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
        damage.distance)
      damage.source = patch.block.get(), damage.distance = 1;
    if (patch.kind == Patch::kZone) patch.block->zones_painted = false;
    if (patch.kind == Patch::kFreed) patch.block->poisoned_as_freed = false;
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
