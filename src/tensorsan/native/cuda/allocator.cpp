#include "allocator.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <string_view>
#include <utility>

#include "accounting.h"
#include "fences.h"
#include "races.h"
#include "scope.h"
#include "torch_streams.h"

namespace tensorsan {
namespace {

constexpr size_t kQuarantineBytes = 256 * kMiB, kQuarantineBlocks = 4096;
constexpr size_t kLargestGuarded = size_t{1} << 39;
constexpr int8_t kDeviceTypeCuda = 1;

// ---- Mirrors of c10's types. Those that cannot be moved are returned in their caller's memory, as c10's are.

struct DataPtr {
  void* data;
  void (*deleter)(void*);
  void* context;
  TorchDevice device;

  DataPtr(Address address, void (*deleter)(void*), TorchDevice device)
      : data(reinterpret_cast<void*>(address)), deleter(deleter), context(data), device(device) {}
  DataPtr(DataPtr&&);
};

struct IpcHandle {
  ptrdiff_t offset;
  void* text[4];
  IpcHandle(IpcHandle&&);
};

struct CheckpointDelta {
  void* freed[3];
  DataPtr *first_allocated, *end_allocated, *capacity;
  CheckpointDelta(CheckpointDelta&&);
};

struct PoolId {
  unsigned long long first, second;
};

// The allocator's own methods.
struct {
  DataPtr (*allocate)(void*, size_t);
  void* (*raw_deleter)(void*);
  void (*record_stream)(void*, const DataPtr&, TorchStream);
  void* (*base_allocation)(void*, void*, size_t*);
  IpcHandle (*share)(void*, void*);
  void (*empty_cache)(void*, PoolId);
  void (*reset_peak)(void*, int8_t);
  void (*enable_peer)(void*, int8_t, int8_t);
  void (*begin_pool)(void*, int8_t, PoolId, void* filter);
  void (*end_pool)(void*, int8_t, PoolId);
  CheckpointDelta (*restore_pool)(void*, int8_t, void* checkpoint);
  Status (*copy)(void*, void* to, int to_device, const void* from, int from_device, size_t, Handle, bool are_peers);
} native;

void (*native_deleter)(void*);
Status (*copy_between_peers)(void*, int, const void*, int, size_t, Handle);
void **current_allocator, *wrapped_allocator;

struct Quarantine : std::deque<BlockPtr> {
  size_t bytes = 0;
};

// torch.compile finds the blocks of a private pool by their addresses, so those get no red zones.
std::atomic<int> open_pools;
std::atomic<bool> layout_is_wrong;

// ---- Freeing

// Needs the state lock. The block must not be in the quarantine.
void release(const BlockPtr& block) {
  state.blocks.erase(block->outer.start);
  block->released = true;
  if (block->fenced.start) return fenced_free(*block);
  const Unlocked unlocked;
  block->release(reinterpret_cast<void*>(block->outer.start));
  charge_outer(*block, -1);
}

void shrink_quarantine(size_t bytes, size_t blocks) {
  const StateLock lock;
  for (auto& quarantine = immortal<Quarantine>();;) {
    if (quarantine.size() <= blocks && (quarantine.bytes <= bytes || quarantine.size() == 1)) return;
    const auto oldest = std::find_if(quarantine.begin(), quarantine.end(), [](const BlockPtr& block) {
      return !is_being_scanned(block->device, block->outer);
    });
    if (oldest == quarantine.end()) return;
    const BlockPtr block = std::move(*oldest);
    quarantine.erase(oldest);
    quarantine.bytes -= block->outer.bytes();
    release(block);
  }
}

BlockPtr block_starting_at(const void* data) {
  const StateLock lock;
  const BlockPtr& block = block_at(address_of(data));
  return block && block->data.start == address_of(data) ? block : nullptr;
}

void free_block(void* data) {
  const BlockPtr block = block_starting_at(data);
  if (!block) return native_deleter(data);
  charge_data(*block, -1);
  core->freed(data);
  const StateLock lock;
  block->freed_at = ++state.clock;
  const bool is_early = note_free(block);
  if (block->exposed.by || is_early) block->freed = current_place();
  // torch records an event in each recorded stream when it gets the block back, and by then that could be destroyed.
  const auto lasts = [](const Order::Stream* stream) { return is_permanent(*stream); };
  const bool can_wait = std::all_of(block->recorded.begin(), block->recorded.end(), lasts);
  if (!((block->exposed.by || is_early) && can_wait) && !is_being_scanned(block->device, block->outer))
    return release(block);
  immortal<Quarantine>().push_back(block);
  immortal<Quarantine>().bytes += block->outer.bytes();
  shrink_quarantine(kQuarantineBytes, kQuarantineBlocks);
}

// ---- Allocating

// Wide enough to take a stray row of a matrix, yet a small part of a large tensor.
size_t zone_bytes(size_t size) {
  if (state.checking) return round_up(std::clamp(4 * size, kMiB, 256 * kMiB), kRounding);
  return round_up(std::max(std::clamp(size, 4 * kKiB, 64 * kKiB), std::min(size / 64, kMiB)), kRounding);
}

void note_first_use(int device) {
  static std::atomic<bool> seen[kMaxDevices];
  if (seen[device].exchange(true)) return;
  unchecked(
      "cuda:" + std::to_string(device) + (core->exact() ? " reads just outside a tensor" : " reads outside a tensor"),
      core->exact() ? "near a tensor they show only if the value that was read reaches a float output unchanged"
                    : "red zones only show writes; --exact shows reads too");
  // Loading waits for the whole device. Later, a kernel may be running that waits for this thread.
  if (const StateLock lock; state.may_wait()) tools_for(device);
}

void adopt(Block block, size_t size) {
  block.data.end = block.data.start + size;
  charge_outer(block, 1);
  charge_data(block, 1);
  update_peak(overhead_of(block.device));
  note_activity();
  block.made = current_place();
  if (core->in_foreign_call()) block.exposed = block.made;  // An extension can keep the address of what it makes.
  const Handle stream = current_stream(block.device);
  const auto adopted = std::make_shared<Block>(std::move(block));
  {
    const StateLock lock;
    adopted->stream = &stream_of(adopted->device, stream);
    adopted->birth = state.order.submit(*adopted->stream);
    adopted->made_at = ++state.clock;
    note_allocation(*adopted);
    state.blocks[adopted->outer.start] = adopted;
  }
  note_first_use(adopted->device);
}

DataPtr allocate_fenced(Range memory, int8_t device, size_t size) {
  Block block{};
  block.device = device;
  block.fenced = memory;
  block.data.start = memory.end - fence_gap(device) - round_up(size, kRounding);  // Aligned as torch's blocks are.
  block.outer = {std::max(memory.start, block.data.start - zone_bytes(size)), memory.end};
  adopt(block, size);
  return DataPtr(block.data.start, free_block, {kDeviceTypeCuda, device});
}

DataPtr allocate_untracked(void* self, size_t size) {
  DataPtr result = native.allocate(self, size);
  if (!layout_is_wrong && result.deleter == native_deleter) result.deleter = free_block;  // It must match raw_deleter.
  return result;
}

DataPtr allocate_with_zones(void* self, size_t size, size_t zone) {
  const size_t outer_bytes = zone ? round_up(size, kRounding) + 2 * zone : size;
  asked_bytes = size;
  charged_bytes = 0;
  DataPtr result = native.allocate(self, outer_bytes);
  asked_bytes = 0;
  if (!result.data || result.context != result.data || result.device.type != kDeviceTypeCuda ||
      result.device.index < 0 || result.device.index >= kMaxDevices) {
    layout_is_wrong = true;
    unchecked("CUDA tensors", "this torch's DataPtr is not laid out as expected");
    return result;
  }
  Block block{};
  block.device = result.device.index;
  block.outer = {address_of(result.data), address_of(result.data) + outer_bytes};
  block.data.start = block.outer.start + zone;
  block.release = std::exchange(result.deleter, free_block);
  block.charged = charged_bytes;
  result.data = result.context = reinterpret_cast<void*>(block.data.start);
  adopt(block, size);
  return result;
}

// What torch raises here is the error that the program would have had without us.
DataPtr allocate_when_short(void* self, size_t size) {
  if (const int device = torch_device(); device < kMaxDevices) ++overhead_of(device).failures;
  release_quarantine();
  struct Reset {
    ~Reset() { asked_bytes = 0; }
  } reset;
  DataPtr result = allocate_with_zones(self, size, 0);
  unchecked("overruns of some CUDA tensors", "the GPU had no memory left for their red zones");
  return result;
}

// torch allocates there without touching the stream, so we must not touch it either.
bool is_in_destroyed_stream() {
  if (!has_other_streams()) return false;
  const Handle stream = current_stream(-1);
  const StateLock lock;
  return is_destroyed(stream);
}

DataPtr allocate(void* self, size_t size) {
  if (size && open_pools)
    unchecked("CUDA tensors in a graph's or a MemPool's private pool",
              "torch needs their addresses unchanged, so they have no red zones");
  if (!size || size > kLargestGuarded || open_pools || layout_is_wrong || core->asleep() || is_in_destroyed_stream())
    return allocate_untracked(self, size);
  if (core->exact() && state.may_wait() && !state.checking && !state.benchmarks) {
    const int8_t device = torch_device();
    const Range memory = [&] {
      const StateLock lock;
      return fenced_allocate(device, size + fence_gap(device));
    }();
    if (memory.start) return allocate_fenced(memory, device, size);
    unchecked("reads past some CUDA tensors", "the GPU was too full or too busy for --exact to map their memory");
  }
  try {
    return allocate_with_zones(self, size, zone_bytes(size));
  } catch (const std::exception&) {
  }
  return allocate_when_short(self, size);
}

// ---- The other methods, which must be given the addresses that torch knows

void* raw_deleter(void* self) {
  return layout_is_wrong ? native.raw_deleter(self) : reinterpret_cast<void*>(free_block);
}

void record_stream(void* self, const DataPtr& pointer, TorchStream stream) {
  if (layout_is_wrong || pointer.deleter != free_block) return native.record_stream(self, pointer, stream);
  const BlockPtr block = block_starting_at(pointer.data);
  if (!block)
    return native.record_stream(self, DataPtr(address_of(pointer.data), native_deleter, pointer.device), stream);
  const Handle handle = handle_of(stream);
  {
    const StateLock lock;
    Order::Stream* recorded = &stream_of(stream.device.index, handle);
    if (!std::count(block->recorded.begin(), block->recorded.end(), recorded)) block->recorded.push_back(recorded);
  }
  if (block->release) native.record_stream(self, DataPtr(block->outer.start, block->release, pointer.device), stream);
}

void* outer_address(void* data) {
  const BlockPtr block = block_starting_at(data);
  return block ? reinterpret_cast<void*>(block->outer.start) : data;
}

void* base_allocation(void* self, void* data, size_t* size) {
  return native.base_allocation(self, outer_address(data), size);
}

IpcHandle share(void* self, void* data) {
  IpcHandle result = native.share(self, outer_address(data));
  result.offset += address_of(data) - address_of(outer_address(data));
  if (const BlockPtr block = block_starting_at(data)) block->shared = true;
  return result;
}

void empty_cache(void* self, PoolId pool) {
  release_quarantine();
  native.empty_cache(self, pool);
}

void reset_peak(void* self, int8_t device) {
  native.reset_peak(self, device);
  overhead_of(device).peak = own_bytes(overhead_of(device));
}

void enable_peer(void* self, int8_t device, int8_t reached) {
  native.enable_peer(self, device, reached);
  const StateLock lock;
  fenced_share(reached, device);
}

// Without peer access, only cudaMemcpyPeerAsync reaches memory that is not from cudaMalloc.
Status copy(void* self, void* to, int to_device, const void* from, int from_device, size_t bytes, Handle stream,
            bool are_peers) {
  const bool is_fenced =
      !are_peers && to_device != from_device && (StateLock(), fenced_bytes(to_device) || fenced_bytes(from_device));
  return is_fenced ? copy_between_peers(to, to_device, from, from_device, bytes, stream)
                   : native.copy(self, to, to_device, from, from_device, bytes, stream, are_peers);
}

void begin_pool(void* self, int8_t device, PoolId pool, void* filter) {
  native.begin_pool(self, device, pool, filter);
  ++open_pools;
}

void end_pool(void* self, int8_t device, PoolId pool) {
  native.end_pool(self, device, pool);
  if (open_pools) --open_pools;
}

CheckpointDelta restore_pool(void* self, int8_t device, void* checkpoint) {
  CheckpointDelta result = native.restore_pool(self, device, checkpoint);
  for (DataPtr* pointer = result.first_allocated; pointer != result.end_allocated && !layout_is_wrong; ++pointer)
    if (pointer->deleter == native_deleter) pointer->deleter = free_block;
  return result;
}

// ---- Wrapping

struct Method {
  const char* signature;  // Mangled, so that any change to it turns the wrapping off.
  void* original;
  void* replacement;
  const char* older = nullptr;  // A signature that the replacement fits too.
};

#define METHOD(name, signature, ...) \
  Method { signature, &native.name, reinterpret_cast<void*>(name), __VA_ARGS__ }
const Method kMethods[] = {
    METHOD(allocate, "8allocateEm"),
    METHOD(raw_deleter, "11raw_deleterEv"),
    METHOD(record_stream, "12recordStreamERKN3c107DataPtrENS3_4cuda10CUDAStreamE"),
    METHOD(base_allocation, "17getBaseAllocationEPvPm"),
    METHOD(share, "14shareIpcHandleEPv"),
    METHOD(empty_cache, "10emptyCacheESt4pairIyyE", "10emptyCacheEv"),  // No pool before torch 2.8.
    METHOD(copy, "11memcpyAsyncEPviPKvimP11CUstream_stb"),
    METHOD(reset_peak, "14resetPeakStatsEa"),
    METHOD(enable_peer, "16enablePeerAccessEaa"),
    METHOD(begin_pool, "19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"),
    METHOD(end_pool, "17endAllocateToPoolEaSt4pairIyyE"),
    METHOD(restore_pool, "22setCheckpointPoolStateEaSt10shared_ptrIN3c104cuda20CUDACachingAllocator14AllocatorStateEE"),
};

template <class T>
bool look_up(T& target, const std::string& symbol) {
  return (target = reinterpret_cast<T>(core->symbol("libtorch_cuda.so", symbol.c_str())));
}

}  // namespace

void release_quarantine() {
  shrink_quarantine(0, 0);
  const StateLock lock;
  fenced_trim();
  trim_scratch();
}

bool allocator_is_wrapped() { return wrapped_allocator && *current_allocator == wrapped_allocator; }

// The native allocator's class is hidden. Its sibling's is exported, so that one tells where each method is.
const char* wrap_allocator() {
  const std::string sibling = "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator";
  void** model;
  if (!look_up(model, "_ZTVN" + sibling + "E") ||
      !look_up(current_allocator, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") ||
      !look_up(copy_between_peers, "cudaMemcpyPeerAsync"))
    return "this torch does not export its CUDA allocator as torch 2.5 and later do";

  constexpr size_t kHeader = 2;  // The offset to the top of the object, and its type.
  void** const own = *static_cast<void***>(*current_allocator) - kHeader;
  if (!strstr(static_cast<const std::type_info*>(own[1])->name(), "NativeCachingAllocator"))
    return "only torch's native caching allocator is watched, and another back end is in use";

  Dl_info library;
  ElfW(Sym)* symbol = nullptr;
  if (!dladdr1(model, &library, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT) || !symbol)
    return "the allocator's methods were not found";
  const size_t count = symbol->st_size / sizeof(void*);
  auto table = std::make_unique<void*[]>(count);
  std::copy_n(own, count, table.get());
  for (const Method& method : kMethods) {
    void* function;
    const bool found = look_up(function, "_ZN" + sibling + method.signature) ||
                       look_up(function, "_ZNK" + sibling + method.signature) ||
                       (method.older && look_up(function, "_ZN" + sibling + method.older));
    if (!found || std::count(model, model + count, function) != 1)
      return "this torch's CUDA allocator has other methods than expected";
    void*& slot = table[std::find(model, model + count, function) - model];
    memcpy(method.original, &slot, sizeof slot);
    slot = method.replacement;
  }
  native_deleter = reinterpret_cast<void (*)(void*)>(native.raw_deleter(*current_allocator));
  if (!follow_usage())
    return "this torch's CUDA allocator does not report its sizes, so its statistics could not be kept right";
  wrapped_allocator = *current_allocator;
  *static_cast<void***>(wrapped_allocator) = table.release() + kHeader;
  return nullptr;
}

}  // namespace tensorsan
