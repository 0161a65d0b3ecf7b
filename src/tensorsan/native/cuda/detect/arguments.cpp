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
  if ((pointer.block && pointer.block->device == current) || residence_of(pointer.address) != Residence::kDevice)
    return -1;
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
  auto event = damage_event<CudaFreedEvent>(*block, {}, false);
  event.parameter = pointer.parameter;
  report(CudaFreedEvent_schema, event, &launch);
  return false;
}

bool check_device(const Launch& launch, const Pointer& pointer) {
  if (launch.kind != Launch::kKernel || !pointer.is_direct()) return true;
  const int device = pointer.on_host ? DEVICE_HOST : unreachable_device(pointer, launch.device);
  if (pointer.on_host ? reaches_pageable_memory(launch.device) : device < 0) return true;
  CudaWrongDeviceEvent event = {};
  event.block = pointer.on_host ? core->host_block(as_pointer(pointer.address)) : record_of(pointer.block.get());
  event.parameter = pointer.parameter;
  event.owner = device;
  report(CudaWrongDeviceEvent_schema, event, &launch);
  return false;
}

bool check_extent(const Launch& launch, const Pointer& pointer) {
  if (launch.kind != Launch::kCopy || !pointer.block) return true;
  const Range wanted = {pointer.address, pointer.address + pointer.bytes}, data = pointer.block->data;
  if (data.covers(wanted)) return true;
  const Range outside = wanted.within(wanted.start < data.start ? Range{0, data.start} : Range{data.end, wanted.end});
  report(CudaOverrunEvent_schema, damage_event<CudaOverrunEvent>(*pointer.block, outside, pointer.writes), &launch);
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
  const Range beyond = {block.data.end, range.end};
  if (block.live())
    report(CudaOverrunEvent_schema, damage_event<CudaOverrunEvent>(block, beyond, use_writes(tensor.use)), nullptr);
  else
    report(CudaFreedEvent_schema, damage_event<CudaFreedEvent>(block, {}, use_writes(tensor.use)), nullptr);
  return false;
}

}  // namespace tensorsan
