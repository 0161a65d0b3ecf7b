#include "cuda/detect/arguments.h"

#include "cuda/log/report.h"

namespace tensorsan {
namespace {

struct History {
  bool was_given_to_launch = false;
};

// With heterogeneous memory management, or on Grace Hopper, any host memory is legal.
bool reaches_pageable_memory(int device) {
  int answer = 0;
  return !driver.cuDeviceGetAttribute(&answer, kAttributePageableAccess, device) && answer;
}

// The device whose memory the current one cannot reach, or -1. Peer access and managed memory reach.
int unreachable_device(const Pointer& pointer, int current) {
  if ((pointer.block && pointer.block->device == current) || memory_at(pointer.address) != Memory::kDevice) return -1;
  int device = -1;
  Address reachable_as;
  driver.cuPointerGetAttribute(&device, kPointerDevice, pointer.address);
  if (device == current) return -1;
  return driver.cuPointerGetAttribute(&reachable_as, kPointerDevicePointer, pointer.address) ? device : -1;
}

bool check_lifetime(const Launch& launch, const Pointer& pointer) {
  const Block* block = pointer.block.get();
  if (!block || block->live() || pointer.holder == Pointer::kSlot) return true;
  // A table may keep an entry that it has stopped using. One that was never valid at a launch is a mistake.
  if (pointer.holder == Pointer::kTable && block->attached<History>().was_given_to_launch) return true;
  report(Severity::kError, "cuda-freed", nullptr,
         [&](Fields& f) { f.block("block", block).number("parameter", pointer.parameter).launch(&launch); });
  return false;
}

bool check_device(const Launch& launch, const Pointer& pointer) {
  if (launch.kind != Launch::kKernel || !pointer.is_direct()) return true;
  const int device = pointer.on_host ? DEVICE_HOST : unreachable_device(pointer, launch.device);
  if (pointer.on_host ? reaches_pageable_memory(launch.device) : device < 0) return true;
  report(Severity::kError, "cuda-wrong-device", nullptr, [&](Fields& f) {
    f.launch(&launch)
        .number("parameter", pointer.parameter)
        .number("owner", device)
        .block("block", pointer.block.get());
    if (pointer.on_host) core->event_host_block("block", reinterpret_cast<void*>(pointer.address));
  });
  return false;
}

bool check_extent(const Launch& launch, const Pointer& pointer) {
  if (launch.kind != Launch::kCopy || !pointer.block) return true;
  const Range wanted = {pointer.address, pointer.address + pointer.bytes}, data = pointer.block->data;
  if (data.covers(wanted)) return true;
  const Range outside = wanted.within(wanted.start < data.start ? Range{0, data.start} : Range{data.end, wanted.end});
  report(Severity::kError, "cuda-overrun", nullptr, [&](Fields& f) {
    f.block("block", pointer.block.get()).range("range", outside).number("writes", pointer.writes).launch(&launch);
  });
  return false;
}

}  // namespace

bool check_pointers(const Launch& launch) {
  return all_of(launch.pointers, [&](const Pointer& pointer) {
    return check_lifetime(launch, pointer) && check_device(launch, pointer) && check_extent(launch, pointer);
  });
}

void note_given_to_launch(const Block& block) { block.attached<History>().was_given_to_launch = true; }

bool check_storage(const Block& block, const Operand& tensor) {
  const Range range = range_of(tensor.view);
  if (block.live() && block.data.covers(range)) return true;
  report(Severity::kError, block.live() ? "cuda-overrun" : "cuda-freed", nullptr, [&](Fields& f) {
    f.block("block", &block).range("range", {block.data.end, range.end}).number("writes", use_writes(tensor.use));
  });
  return false;
}

}  // namespace tensorsan
