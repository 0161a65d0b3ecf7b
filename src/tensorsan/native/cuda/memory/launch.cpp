#include "cuda/memory/launch.h"

#include <sys/mman.h>
#include <unistd.h>

#include <set>

#include "cuda/memory/scanner.h"

namespace tensorsan {
namespace {

constexpr size_t kSmallStruct = 256, kLargestTable = 2 * KIB;

// Sizes and seeds are smaller or larger than this.
bool may_be_address(Address value) { return value >> 32 && !(value >> 48); }

bool is_mapped_on_host(Address address) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  unsigned char resident;
  return !mincore(as_pointer(address / page * page), 1, &resident);
}

// Events may name a kernel after its module is gone, so the name is copied.
const char* keep(const char* name) {
  struct Names : std::set<std::string> {};
  const StateLock lock;
  return immortal<Names>().insert(name).first->c_str();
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
    const auto holder = size == 8 ? Pointer::kParameter : size <= kSmallStruct ? Pointer::kField : Pointer::kSlot;
    for (size_t offset = round_up(start, 8); offset + 8 <= start + size; offset += 8) {
      Pointer pointer = {launch.value_at<Address>(offset), holder, static_cast<int>(index), offset};
      if (!may_be_address(pointer.address)) continue;
      pointer.block = block_at(pointer.address);
      if (!pointer.block && !is_known_to_cuda(pointer.address)) {
        // A struct may well carry a host address that the kernel never follows, such as a lambda's `this`.
        const bool is_tensor = core->has_escaped_on_host(as_pointer(pointer.address));
        pointer.on_host = is_tensor || (holder == Pointer::kParameter && is_mapped_on_host(pointer.address));
        if (!pointer.on_host) continue;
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
    const DType* dtype = block->allocation.dtype;
    if (dtype && (dtype->float_size || (dtype->itemsize != 8 && dtype->itemsize != 1))) continue;
    std::vector<Address> words(Range{pointer.address, block->data.end}.bytes() / 8);
    if (words.empty() || !download(launch.device, words.data(), pointer.address, words.size() * 8)) continue;
    for (const Address word : words)
      if (const BlockPtr& entry = block_at(word))
        launch.pointers.push_back({word, Pointer::kTable, pointer.parameter, 0, entry});
  }
}

}  // namespace tensorsan
