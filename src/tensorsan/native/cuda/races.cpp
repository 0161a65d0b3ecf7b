#include "races.h"

#include <algorithm>
#include <deque>

#include "report.h"
#include "signals.h"

namespace tensorsan {
namespace {

constexpr size_t kEarlyFreesKept = 64;

struct EarlyFrees : std::deque<BlockPtr> {};

size_t common_bytes(Range a, Range b) { return Range{std::max(a.start, b.start), std::min(a.end, b.end)}.bytes(); }

// Two strided views may interleave without sharing a byte, so they count only if they start alike.
bool may_touch_same_bytes(const Access& a, const Access& b) {
  const auto holds_start = [](const Access& solid, const Access& other) {
    return solid.solid && solid.range.holds(other.range.start);
  };
  // Kernels that write side by side seem to share the piece in which they meet.
  const bool only_meet = a.changed.bytes() && b.changed.bytes() && a.range.start != b.range.start &&
                         common_bytes(a.range, b.range) <= a.grain + b.grain;
  return a.range.overlaps(b.range) && !only_meet &&
         (a.range.start == b.range.start || holds_start(a, b) || holds_start(b, a));
}

// A kernel may be told by its numbers or its data to keep to a part of its tensor.
bool must_touch_same_bytes(const Access& a, const Access& b) {
  if (a.is_exact && b.is_exact) return true;
  const auto is_reached_by = [](const Access& kernel, const Access& other) {
    if (kernel.is_exact) return false;
    const bool is_same_view = kernel.range.covers(other.range) && other.range.covers(kernel.range);
    if (other.is_exact && (other.solid ? other.range.covers(kernel.range) : is_same_view)) return true;
    if (!kernel.writes)
      return !other.is_exact && other.solid && other.changed.covers(kernel.range) &&
             kernel.range.bytes() >= std::min(2 * other.grain, other.changed.bytes());
    // Two kernels that both write may be adding atomically, or filling different slots.
    return other.is_exact && other.solid && kernel.solid &&
           common_bytes(kernel.changed, other.range) >= 2 * kernel.grain;
  };
  return is_reached_by(a, b) || is_reached_by(b, a);
}

// The first use of a freed block that could conflict with one that the stream is given now.
const Access* unordered_use(const Block& freed, Order::Stream& stream, bool writes = true) {
  for (const Access& use : freed.uses)
    if ((writes || use.writes) && !state.order.precedes(use.moment, stream)) return &use;
  return nullptr;
}

// From now on torch may reuse it freely.
bool is_ordered(const BlockPtr& freed) { return !unordered_use(*freed, *freed->stream); }

template <class Blocks>
void drop_ordered(Blocks& blocks) {
  blocks.erase(std::remove_if(blocks.begin(), blocks.end(), is_ordered), blocks.end());
}

}  // namespace

void check_use(Block& block, const Access& use, const Launch* launch) {
  const StateLock lock;
  Order::Stream& stream = const_cast<Order::Stream&>(*use.moment.stream);
  check_reuse(block, stream, use.writes);
  if (state.order_is_partial) return note_use(block, use);
  const Access* rival = nullptr;
  bool is_proof = false;
  for (const Access& earlier : block.uses) {
    // Races between torch's own operators are left to torch's stream sanitizer.
    if (!(earlier.kernel || use.kernel) || !(earlier.writes || use.writes)) continue;
    if (!may_touch_same_bytes(earlier, use) || state.order.precedes(earlier.moment, stream)) continue;
    rival = &earlier;
    is_proof = must_touch_same_bytes(earlier, use) && !may_be_signalled(earlier.moment, stream);
    if (is_proof) break;
  }
  if (rival) {
    const char* type = is_proof ? "cuda-race" : "cuda-race:note";
    report(Severity::kWarning, type, use.kernel ? nullptr : rival->place.site,
           [&](Fields& f) { f.block("block", &block).use("earlier", *rival).use("later", use).launch(launch); });
  }
  note_use(block, use);
}

bool note_free(const BlockPtr& block) {
  const StateLock lock;
  // An operator's temporary is never seen as an argument.
  if (!block->returned && block->made.by && !block->exposed.by) check_reuse(*block, *block->stream, true);
  block->replaces.clear();
  if (state.captures || state.order_is_partial) return false;
  // torch holds the block back until the recorded streams get this far, and so until all that they have waited for.
  const auto is_covered = [&](const Access& use) {
    return use.moment.stream->device != block->device || state.order.precedes_any(use.moment, block->recorded);
  };
  block->uses.erase(std::remove_if(block->uses.begin(), block->uses.end(), is_covered), block->uses.end());
  if (is_ordered(block)) return false;
  auto& frees = immortal<EarlyFrees>();
  frees.push_back(block);
  if (frees.size() > kEarlyFreesKept) frees.pop_front();
  return true;
}

void note_allocation(Block& fresh) {
  const StateLock lock;
  drop_ordered(immortal<EarlyFrees>());
  // torch has one pool for small blocks and one for large ones, and merges free neighbours within each.
  for (const BlockPtr& freed : immortal<EarlyFrees>())
    if (freed->stream == fresh.stream && (freed->data.bytes() > kMiB) == (fresh.data.bytes() > kMiB))
      fresh.replaces.push_back(freed);
}

void check_reuse(Block& fresh, Order::Stream& stream, bool writes) {
  const StateLock lock;
  if (state.captures) return;
  drop_ordered(fresh.replaces);
  for (const BlockPtr& freed : std::vector(fresh.replaces)) {
    const Access* found = unordered_use(*freed, stream, writes);
    if (!found) continue;
    const Access use = *found;
    freed->uses.clear();
    const bool is_proof = !may_be_signalled(use.moment, stream);
    const char* type = is_proof ? "cuda-freed-early" : "cuda-freed-early:note";
    report(is_proof ? Severity::kError : Severity::kWarning, type, freed->freed.site, [&](Fields& f) {
      f.block("block", freed.get()).use("use", use).stream("home", *freed->stream).site("reused", fresh.made.site);
    });
  }
}

}  // namespace tensorsan
