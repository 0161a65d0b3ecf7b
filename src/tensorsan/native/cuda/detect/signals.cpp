#include "cuda/detect/signals.h"

#include <utility>

#include "cuda/detect/accesses.h"

namespace tensorsan {
namespace {

// Room for a few words for each multiprocessor.
constexpr size_t kLargestFlags = 4 * KIB;
constexpr size_t kAddressesKept = 1024;

// Memory that is not torch's has no record of its accesses.
struct LastGiven : std::map<Address, const Order::Stream*> {};

bool may_be_flags(const Pointer& pointer) {
  if (!pointer.is_certain()) return false;
  const DType* dtype = pointer.dtype();
  return !(dtype && dtype->float_size) &&
         (pointer.view ? range_of(*pointer.view) : pointer.block->data).bytes() <= kLargestFlags;
}

void note_foreign_memory(Address address, const Order::Stream& stream) {
  if (residence_of(address) != Residence::kDevice) return state.order.signal(stream);  // The host can poll it.
  auto& last_given = immortal<LastGiven>();
  if (last_given.size() == kAddressesKept) last_given.clear();
  const Order::Stream* other = std::exchange(last_given[address], &stream);
  if (other && other != &stream) state.order.signal(*other);
}

}  // namespace

void note_signals(const Launch& launch, Order::Stream& stream) {
  if (launch.kind != Launch::kKernel) return;
  const auto& pointers = launch.pointers;
  // What an operator or a copy wrote is usually data, such as indices, unless the kernel has nothing else to work on.
  const bool only_waits = all_of(pointers, may_be_flags);
  for (const Pointer& pointer : pointers) {
    if (!pointer.block && pointer.holder != Pointer::kSlot) note_foreign_memory(pointer.address, stream);
    if (!may_be_flags(pointer)) continue;
    const bool may_set = pointer.writes || !pointer.changes.grain;
    for (const Access& earlier : accesses_of(*pointer.block)) {
      if (state.order.precedes(earlier.moment, stream)) continue;
      const bool is_kernel = earlier.kind == Access::kKernel;
      if (is_kernel ? earlier.writes || !earlier.is_measured() : earlier.writes && only_waits)
        state.order.signal(*earlier.moment.stream);
      // A kernel that was not seen to run alone may have been waiting for this one.
      if (may_set && is_kernel && !earlier.is_measured()) state.order.signal(stream);
    }
  }
}

bool may_be_signalled(Order::Moment earlier, const Order::Stream& later) {
  return state.order.is_signalled(earlier) || is_stalled(*earlier.stream) || is_stalled(later);
}

}  // namespace tensorsan
