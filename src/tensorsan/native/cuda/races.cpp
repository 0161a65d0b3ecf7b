#include "races.h"

#include <algorithm>
#include <deque>

#include "report.h"

namespace tensorsan {
namespace {

constexpr size_t kEarlyFreesKept = 64;

struct EarlyFrees : std::deque<BlockPtr> {};

// Two strided views may interleave without sharing a byte, so they count only if they start alike.
bool touch_same_bytes(const Use& a, const Use& b) {
  if (!a.range.overlaps(b.range)) return false;
  const auto holds_start = [](const Use& solid, const Use& other) {
    return solid.solid && solid.range.holds(other.range.start);
  };
  return a.range.start == b.range.start || holds_start(a, b) || holds_start(b, a);
}

const Use* unordered_use(const Block& block) {
  for (const Use& use : block.uses) {
    const bool recorded = std::count(block.recorded.begin(), block.recorded.end(), use.moment.stream);
    if (!recorded && use.moment.stream->device == block.device && !state.order.precedes(use.moment, *block.stream))
      return &use;
  }
  return nullptr;
}

}  // namespace

void check_use(Block& block, const Use& use, const Launch* launch) {
  const StateLock lock;
  for (const Use& earlier : block.uses) {
    if (state.order_is_partial) break;
    // Races between torch's own operators are left to torch's stream sanitizer.
    if (!(earlier.kernel || use.kernel) || !(earlier.writes || use.writes) || !touch_same_bytes(earlier, use)) continue;
    if (state.order.precedes(earlier.moment, const_cast<Order::Stream&>(*use.moment.stream))) continue;
    report(Severity::kWarning, "cuda-race", use.kernel ? nullptr : earlier.place.site,
           [&](Fields& f) { f.block("block", &block).use("earlier", earlier).use("later", use).launch(launch); });
    break;
  }
  note_use(block, use);
}

void note_free(const BlockPtr& block) {
  const StateLock lock;
  if (state.captures || state.order_is_partial || !unordered_use(*block)) return;
  block->freed = current_place();
  auto& frees = immortal<EarlyFrees>();
  frees.push_back(block);
  if (frees.size() > kEarlyFreesKept) frees.pop_front();
}

void check_reuse(const Block& fresh) {
  const StateLock lock;
  auto& frees = immortal<EarlyFrees>();
  for (auto next = frees.begin(); next != frees.end();) {
    const BlockPtr freed = *next;
    const Use* use = unordered_use(*freed);
    // torch has one pool for small blocks and one for large ones, and merges free neighbours within each.
    const bool same_pool = freed->stream == fresh.stream && (freed->data.bytes() > kMiB) == (fresh.data.bytes() > kMiB);
    if (use && !same_pool) {
      ++next;
      continue;
    }
    next = frees.erase(next);
    if (!use) continue;
    report(Severity::kError, "cuda-freed-early", freed->freed.site, [&](Fields& f) {
      f.block("block", freed.get()).use("use", *use).stream("home", *freed->stream).site("reused", fresh.made.site);
    });
  }
}

}  // namespace tensorsan
