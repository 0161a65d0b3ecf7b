#include "fences.h"

#include <map>
#include <set>
#include <utility>

#include "faults.h"

namespace tensorsan {
namespace {

constexpr size_t kRecycleAfter = 256 * kMiB;

struct Retired {
  Range memory;
  uint64_t at;
  std::set<const Order::Stream*> streams;
};

struct Pool {
  size_t granule = 0, budget = 0, mapped = 0, retired_bytes = 0;
  std::map<Address, size_t> pieces;
  std::vector<Retired> retired;
  std::multimap<size_t, Address> spare;
  std::set<int> peers;
};
struct Pools : std::map<int, Pool> {};

AllocationProperties properties(int device) { return {kAllocationPinned, 0, {kLocationDevice, device}, nullptr, {}}; }

bool grant(Range memory, int device) {
  const AccessDescription access = {{kLocationDevice, device}, kAccessReadWrite};
  const Unlocked unlocked;
  return !driver.cuMemSetAccess(memory.start, memory.bytes(), &access, 1);
}

// The driver may wait for all work on the device while it maps or unmaps, so these need it idle.
void unmap(Pool& pool, Range memory) {
  pool.mapped -= memory.bytes();
  pool.pieces.erase(memory.start);
  const Unlocked unlocked;
  driver.cuMemUnmap(memory.start, memory.bytes());
  driver.cuMemAddressFree(memory.start - pool.granule, memory.bytes() + 2 * pool.granule);
}

Range map(Pool& pool, int device, size_t bytes) {
  const AllocationProperties wanted = properties(device);
  Address reserved;
  unsigned long long physical;
  if (pool.mapped + bytes > pool.budget || driver.cuMemAddressReserve(&reserved, bytes + 2 * pool.granule, 0, 0, 0))
    return {};
  const Range memory = {reserved + pool.granule, reserved + pool.granule + bytes};
  pool.mapped += bytes;
  bool ready;
  if (const Unlocked unlocked; (ready = !driver.cuMemCreate(&physical, bytes, &wanted, 0))) {
    ready = !driver.cuMemMap(memory.start, bytes, 0, physical, 0) && grant(memory, device);
    driver.cuMemRelease(physical);  // The mapping keeps it alive.
  }
  pool.pieces[memory.start] = bytes;
  for (const int peer : std::set(pool.peers)) ready = ready && grant(memory, peer);
  if (!ready) unmap(pool, memory);
  return ready ? memory : Range{};
}

void recycle(Pool& pool) {
  const auto make_spare = [&](const Retired& piece) {
    for (const Order::Stream* stream : piece.streams)
      if (idle_since(*stream) < piece.at && query_stream(*stream)) return false;
    pool.spare.emplace(piece.memory.bytes(), piece.memory.start);
    pool.retired_bytes -= piece.memory.bytes();
    return true;
  };
  pool.retired.erase(std::remove_if(pool.retired.begin(), pool.retired.end(), make_spare), pool.retired.end());
}

void unmap_spare(Pool& pool) {
  for (const auto& [bytes, start] : std::exchange(pool.spare, {})) unmap(pool, {start, start + bytes});
}

}  // namespace

Range fenced_allocate(int device, size_t bytes) {
  const OnDevice context(device);
  Pool& pool = immortal<Pools>()[device];
  if (!pool.granule) {
    const AllocationProperties wanted = properties(device);
    if (driver.cuMemGetAllocationGranularity(&pool.granule, &wanted, 0) ||
        driver.cuDeviceTotalMem_v2(&pool.budget, device))
      return {};
    pool.budget /= 2;
  }
  bytes = round_up(bytes, pool.granule);
  const bool has_spare = pool.spare.count(bytes);
  const bool is_idle = !has_spare && wait_for_device(device, nullptr) && is_idle_now(device);
  if (!has_spare && (pool.retired_bytes >= kRecycleAfter || !is_idle)) recycle(pool);
  if (const auto found = pool.spare.find(bytes); found != pool.spare.end()) {
    const Address start = found->second;
    pool.spare.erase(found);
    return {start, start + bytes};
  }
  if (!is_idle) return {};
  if (pool.mapped + bytes > pool.budget) unmap_spare(pool);
  return map(pool, device, bytes);
}

// NVIDIA's notes for driver 595.71.05: on Blackwell, a TMA descriptor may need 128 KiB of memory after its address.
size_t fence_gap(int device) {
  constexpr int kBlackwell = 10;
  int major = 0;
  driver.cuDeviceGetAttribute(&major, kAttributeMajor, device);
  return major >= kBlackwell ? 128 * kKiB : 0;
}

void fenced_free(const Block& block) {
  Retired piece = {block.fenced, ++state.clock, {block.recorded.begin(), block.recorded.end()}};
  piece.streams.insert(block.stream);
  for (const Access& use : block.uses) piece.streams.insert(use.moment.stream);
  Pool& pool = immortal<Pools>()[block.device];
  pool.retired.push_back(piece);
  pool.retired_bytes += block.fenced.bytes();
}

size_t fenced_bytes(int device) { return immortal<Pools>()[device].mapped; }

void fenced_trim() {
  for (auto& [device, pool] : immortal<Pools>()) {
    if (!pool.mapped || !wait_for_device(device, nullptr) || !is_idle_now(device)) continue;
    const OnDevice context(device);
    recycle(pool);
    unmap_spare(pool);
  }
}

void fenced_share(int device, int peer) {
  Pool& pool = immortal<Pools>()[device];
  if (!pool.peers.insert(peer).second) return;
  for (const auto& [start, bytes] : std::map(pool.pieces)) grant({start, start + bytes}, peer);
}

}  // namespace tensorsan
