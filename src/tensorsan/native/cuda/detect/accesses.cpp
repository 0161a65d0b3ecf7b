#include "cuda/detect/accesses.h"

namespace tensorsan {
namespace {

constexpr size_t kAccessesKept = 8;

// Whether whatever races with the earlier access also races with the later one.
bool supersedes(const Access& later, const Access& earlier) {
  if (later.moment.stream != earlier.moment.stream || (earlier.writes && !later.writes)) return false;
  if (!later.range.covers(earlier.range) || !(later.solid || later.range.start == earlier.range.start)) return false;
  // Two operators are never compared, so an operator cannot stand for foreign work.
  if (earlier.is_foreign() && !later.is_foreign()) return false;
  // A kernel's access proves less than another's.
  return later.kind != Access::kKernel || earlier.kind == Access::kKernel;
}

// A kernel may be told by its numbers or its data to keep to a part of its tensor.
bool must_reach(const Access& kernel, const Access& other) {
  if (other.kind == Access::kKernel) {
    // Two kernels that both write may be adding atomically, or filling different slots.
    const Range run = other.changes.longest_run;
    return !kernel.writes && other.solid && run.covers(kernel.range) &&
           kernel.range.bytes() >= std::min(2 * other.changes.grain, run.bytes());
  }
  if (other.range.covers(kernel.range) && (other.solid || kernel.range.covers(other.range))) return true;
  return kernel.writes && kernel.solid && other.solid &&
         kernel.changes.longest_run.within(other.range).bytes() >= 2 * kernel.changes.grain;
}

}  // namespace

void Accesses::add(const Access& access) {
  erase_if(*this, [&](const Access& earlier) { return supersedes(access, earlier); });
  if (size() == kAccessesKept) erase(begin());
  push_back(access);
}

bool may_touch_same_bytes(const Access& a, const Access& b) {
  if (!a.range.overlaps(b.range)) return false;
  if (a.range.start == b.range.start) return true;
  // Kernels that write side by side seem to share the piece in which they meet.
  const bool both_changed = a.changes.longest_run.bytes() && b.changes.longest_run.bytes();
  if (both_changed && a.range.within(b.range).bytes() <= a.changes.grain + b.changes.grain) return false;
  // Two strided views may interleave without sharing a byte, so one must be solid and hold the other's start.
  return (a.solid && a.range.holds(b.range.start)) || (b.solid && b.range.holds(a.range.start));
}

bool must_touch_same_bytes(const Access& a, const Access& b) {
  if (a.kind != Access::kKernel && b.kind != Access::kKernel) return true;
  return (a.kind == Access::kKernel && must_reach(a, b)) || (b.kind == Access::kKernel && must_reach(b, a));
}

}  // namespace tensorsan
