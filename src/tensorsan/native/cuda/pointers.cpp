#include "pointers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "report.h"

namespace tensorsan {
namespace {

constexpr size_t kSmallStruct = 256, kLargestTable = 2 * kKiB;

// Sizes and seeds are smaller or larger than this.
bool may_be_address(Address value) { return value >> 32 && !(value >> 48); }

bool is_known_to_cuda(Address address) {
  unsigned type;
  return !driver.cuPointerGetAttribute(&type, kPointerMemoryType, address);
}

bool is_mapped_on_host(Address address) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  unsigned char resident;
  return !mincore(reinterpret_cast<void*>(address / page * page), 1, &resident);
}

// With heterogeneous memory management, or on Grace Hopper, any host memory is legal.
bool reaches_pageable_memory(int device) {
  int answer = 0;
  return !driver.cuDeviceGetAttribute(&answer, kAttributePageableAccess, device) && answer;
}

// The device whose memory the current one cannot reach, or -1. Peer access and managed memory reach.
int unreachable_device(const Pointer& pointer, int current) {
  if (pointer.block && pointer.block->device == current) return -1;
  unsigned type = 0, managed = 0;
  int device = -1;
  Address reachable_as;
  driver.cuPointerGetAttribute(&type, kPointerMemoryType, pointer.address);
  driver.cuPointerGetAttribute(&managed, kPointerIsManaged, pointer.address);
  driver.cuPointerGetAttribute(&device, kPointerDevice, pointer.address);
  if (type != kMemoryTypeDevice || managed || device == current) return -1;
  return driver.cuPointerGetAttribute(&reachable_as, kPointerDevicePointer, pointer.address) ? device : -1;
}

bool check_device(const Launch& launch, const Pointer& pointer) {
  const void* const host = reinterpret_cast<void*>(pointer.address);
  const int device = pointer.on_host ? DEVICE_HOST : unreachable_device(pointer, launch.device);
  if (pointer.on_host ? reaches_pageable_memory(launch.device) : device < 0) return true;
  report(Severity::kError, "cuda-wrong-device", nullptr, [&](Fields& f) {
    f.launch(&launch)
        .number("parameter", pointer.parameter)
        .number("owner", device)
        .block("block", pointer.block.get());
    if (pointer.on_host) core->event_host_block("block", host);
  });
  return false;
}

bool check_extent(const Launch& launch, const Pointer& pointer) {
  const Range wanted = {pointer.address, pointer.address + pointer.bytes}, data = pointer.block->data;
  if (data.covers(wanted)) return true;
  const Range outside = wanted.start < data.start ? Range{wanted.start, std::min(wanted.end, data.start)}
                                                  : Range{std::max(wanted.start, data.end), wanted.end};
  report(Severity::kError, "cuda-overrun", nullptr, [&](Fields& f) {
    f.block("block", pointer.block.get()).range("range", outside).number("writes", pointer.writes).launch(&launch);
  });
  return false;
}

// Returns whether it has read them all.
bool read_parameters(Launch& launch, void** values, void** extra) {
  constexpr Address kBufferFollows = 1, kSizeFollows = 2;  // CU_LAUNCH_PARAM_BUFFER_POINTER and _SIZE
  const char* buffer = nullptr;
  size_t buffer_size = 0;
  for (; extra && *extra; extra += 2) {
    if (address_of(extra[0]) == kBufferFollows) buffer = static_cast<const char*>(extra[1]);
    if (address_of(extra[0]) == kSizeFollows && extra[1]) buffer_size = *static_cast<size_t*>(extra[1]);
  }
  for (size_t index = 0;; ++index) {
    Parameter next;
    if (const Status status = driver.cuFuncGetParamInfo(launch.function, index, &next.offset, &next.size))
      return status == kInvalidValue;  // The answer for an index past the last.
    if (buffer ? next.offset + next.size > buffer_size : !values || !values[index]) return false;
    launch.packed.resize(std::max(launch.packed.size(), next.offset + next.size));
    memcpy(&launch.packed[next.offset], buffer ? buffer + next.offset : values[index], next.size);
    launch.parameters.push_back(next);
  }
}

}  // namespace

void read_kernel(Launch& launch, Handle function, void** values, void** extra) {
  const char* name;
  launch.name = "a kernel";
  if (!driver.cuFuncGetParamInfo)
    return unchecked("the arguments of kernel launches", "reading them needs a driver for CUDA 12.4 or later");
  if (function && !driver.cuFuncGetName(&name, function)) {
    launch.name = keep(name);
    launch.function = function;
    if (read_parameters(launch, values, extra)) return;
  }
  launch.parameters.clear();
  launch.packed.clear();
  unchecked("the arguments of some kernel launches", "the driver did not describe them as they were given");
}

void find_pointers(Launch& launch) {
  for (Pointer& pointer : launch.pointers)
    if (!pointer.block) pointer.block = block_at(pointer.address);
  for (size_t index = 0; index < launch.parameters.size(); ++index) {
    const auto [start, size] = launch.parameters[index];
    const auto route = size == 8 ? Pointer::kParameter : size <= kSmallStruct ? Pointer::kField : Pointer::kSlot;
    for (size_t offset = round_up(start, 8); offset + 8 <= start + size; offset += 8) {
      Pointer pointer = {launch.value_at<Address>(offset), route, static_cast<int>(index), offset};
      if (!may_be_address(pointer.address)) continue;
      pointer.block = block_at(pointer.address);
      if (!pointer.block && !is_known_to_cuda(pointer.address)) {
        // A struct may well carry a host address that the kernel never follows, such as a lambda's `this`.
        const bool is_tensor = core->is_exposed_on_host(reinterpret_cast<void*>(pointer.address));
        if (!(pointer.on_host =
                  route == Pointer::kParameter ? is_tensor || is_mapped_on_host(pointer.address) : is_tensor))
          continue;
      }
      launch.pointers.push_back(pointer);
    }
  }
}

void find_pointers_in_tables(Launch& launch) {
  for (size_t index = 0, direct = launch.pointers.size(); index < direct; ++index) {
    const Pointer pointer = launch.pointers[index];
    const Block* block = pointer.block.get();
    if (!block || !block->live() || block->device != launch.device || block->data.bytes() > kLargestTable ||
        pointer.address % 8)
      continue;
    const DType* dtype = block->whole.dtype;
    if (dtype && (dtype->float_size || (dtype->itemsize != 8 && dtype->itemsize != 1))) continue;
    std::vector<Address> words(Range{pointer.address, block->data.end}.bytes() / 8);
    if (words.empty() || !download(launch.device, words.data(), pointer.address, words.size() * 8)) continue;
    for (const Address word : words)
      if (const BlockPtr& entry = block_at(word))
        launch.pointers.push_back({word, Pointer::kTable, pointer.parameter, 0, entry});
  }
}

bool check_pointers(const Launch& launch) {
  for (const Pointer& pointer : launch.pointers) {
    Block* block = pointer.block.get();
    const bool direct = pointer.route == Pointer::kParameter || pointer.route == Pointer::kField;
    // A table may keep an entry that it has stopped using. One that was never valid at a launch is a mistake.
    if (block && !block->live() && (direct || (pointer.route == Pointer::kTable && !block->reached_by_launch))) {
      report(Severity::kError, "cuda-freed", nullptr,
             [&](Fields& f) { f.block("block", block).number("parameter", pointer.parameter).launch(&launch); });
      return false;
    }
    if (launch.kind == Launch::kKernel && direct && !check_device(launch, pointer)) return false;
    if (launch.kind == Launch::kCopy && block && !check_extent(launch, pointer)) return false;
  }
  return true;
}

const Block* truncated_pointer(const Launch& launch) {
  for (const auto [offset, size] : launch.parameters) {
    const int64_t value = size == 8 ? launch.value_at<int64_t>(offset) : 0;
    if (!value || value < INT32_MIN || value > UINT32_MAX) continue;
    for (const auto& [start, block] : state.blocks)
      for (const Exposure& exposure : block->exposures)
        if (static_cast<uint32_t>(address_of(exposure.view.data)) == static_cast<uint32_t>(value)) return block.get();
  }
  return nullptr;
}

}  // namespace tensorsan
