#include "cuda/memory/accounting.h"

#include <algorithm>
#include <cstring>

#include "cuda/driver/torch_streams.h"

namespace tensorsan {
namespace {

constexpr size_t kSmallPool = MIB;  // As in torch.

void (*report_usage)(void*, int64_t, size_t, size_t, TorchDevice);

void charge(int device, int sign, size_t bytes, size_t requested) {
  if (!bytes) return;
  Overhead& overhead = overhead_of(device);
  const bool large = round_up(requested, kRounding) > kSmallPool;
  overhead.bytes[large] += sign * static_cast<int64_t>(bytes);
  overhead.requested[large] += sign * static_cast<int64_t>(requested);
  overhead.blocks[large] += sign;
}

// torch holds its allocator's lock while it reports, so this has a lock of its own.
struct Untracked : std::map<Address, size_t> {
  std::mutex mutex;
  bool incomplete = false;
};

void note_untracked(Address start, int64_t bytes) {
  auto& untracked = immortal<Untracked>();
  const std::lock_guard lock(untracked.mutex);
  if (bytes > 0) untracked[start] = bytes;
  if (bytes < 0) untracked.erase(start);
}

// torch tells its profiler the size of every block, which no other call gives away cheaply.
void on_usage(void* data, int64_t bytes, size_t total, size_t reserved, TorchDevice device) {
  if (device.index >= 0 && device.index < kMaxDevices) {
    overhead_of(device.index).total_with_overhead = total;
    if (bytes > 0 && asked_bytes)
      charged_bytes = bytes;
    else if (bytes > 0)
      update_peak(overhead_of(device.index));
  }
  if (bytes < 0 || !asked_bytes) note_untracked(address_of(data), bytes);
  report_usage(data, bytes, total, reserved, device);
}

bool is_c10_cuda(const char* library) { return strstr(library, "libc10_cuda.so"); }

}  // namespace

thread_local size_t asked_bytes, charged_bytes;

Overhead& overhead_of(int device) {
  static Overhead overheads[kMaxDevices];
  return overheads[device];
}

void charge_outer(const Block& block, int sign) { charge(block.device, sign, block.charged, block.outer.bytes()); }

void charge_data(const Block& block, int sign) {
  if (block.charged || block.guarded.start)
    charge(block.device, -sign, round_up(block.data.bytes(), kRounding), block.data.bytes());
}

int64_t own_bytes(const Overhead& overhead) {
  return overhead.total_with_overhead - overhead.bytes[0] - overhead.bytes[1];
}
void update_peak(Overhead& overhead) { overhead.peak = std::max<int64_t>(overhead.peak, own_bytes(overhead)); }

bool is_free_between_blocks(Range range) {
  auto& untracked = immortal<Untracked>();
  const std::lock_guard lock(untracked.mutex);
  const auto after = untracked.lower_bound(range.end);
  return !untracked.incomplete &&
         (after == untracked.begin() || std::prev(after)->first + std::prev(after)->second <= range.start);
}

void accounting_after_fork() { new (&immortal<Untracked>().mutex) std::mutex; }

void note_older_allocations() { immortal<Untracked>().incomplete = true; }

bool follow_usage() {
  return core->patch("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", reinterpret_cast<void*>(on_usage),
                     reinterpret_cast<void**>(&report_usage), is_c10_cuda);
}

}  // namespace tensorsan
