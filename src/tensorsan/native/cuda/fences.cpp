#include "fences.h"

#include <map>
#include <set>

#include "state.h"

namespace tensorsan {
namespace {

constexpr size_t kRecycleAfter = 256 * kMiB;

struct Pool {
  size_t granule = 0, budget = 0, mapped = 0, retired_bytes = 0;
  std::map<Address, size_t> pieces;
  std::vector<Range> retired;
  std::multimap<size_t, Address> spare;
  std::set<int> peers;
};
struct Pools : std::map<int, Pool> {};

AllocationProperties properties(int device) { return {kAllocationPinned, 0, {kLocationDevice, device}, nullptr, {}}; }

bool grant(Range memory, int device) {
  const AccessDescription access = {{kLocationDevice, device}, kAccessReadWrite};
  return !driver.cuMemSetAccess(memory.start, memory.bytes(), &access, 1);
}

void unmap(Pool& pool, Range memory) {
  driver.cuMemUnmap(memory.start, memory.bytes());
  driver.cuMemAddressFree(memory.start - pool.granule, memory.bytes() + 2 * pool.granule);
  pool.mapped -= memory.bytes();
  pool.pieces.erase(memory.start);
}

Range map(Pool& pool, int device, size_t bytes) {
  const AllocationProperties wanted = properties(device);
  Address reserved;
  unsigned long long physical;
  if (pool.mapped + bytes > pool.budget || driver.cuMemAddressReserve(&reserved, bytes + 2 * pool.granule, 0, 0, 0))
    return {};
  const Range memory = {reserved + pool.granule, reserved + pool.granule + bytes};
  pool.mapped += bytes;
  pool.pieces[memory.start] = bytes;
  bool ready = !driver.cuMemCreate(&physical, bytes, &wanted, 0);
  if (ready) {
    ready = !driver.cuMemMap(memory.start, bytes, 0, physical, 0) && grant(memory, device);
    driver.cuMemRelease(physical);  // The mapping keeps it alive.
  }
  for (const int peer : pool.peers) ready = ready && grant(memory, peer);
  if (!ready) unmap(pool, memory);
  return ready ? memory : Range{};
}

void recycle(Pool& pool) {
  if (pool.retired.empty() || !state.may_wait() || driver.cuCtxSynchronize()) return;
  for (const Range memory : pool.retired) pool.spare.emplace(memory.bytes(), memory.start);
  pool.retired.clear();
  pool.retired_bytes = 0;
}

void unmap_spare(Pool& pool) {
  for (const auto& [bytes, start] : pool.spare) unmap(pool, {start, start + bytes});
  pool.spare.clear();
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
  if (!pool.spare.count(bytes) && pool.retired_bytes >= kRecycleAfter) recycle(pool);
  if (const auto found = pool.spare.find(bytes); found != pool.spare.end()) {
    const Address start = found->second;
    pool.spare.erase(found);
    return {start, start + bytes};
  }
  if (pool.mapped + bytes > pool.budget) unmap_spare(pool);
  return map(pool, device, bytes);
}

void fenced_free(int device, Range memory) {
  Pool& pool = immortal<Pools>()[device];
  pool.retired.push_back(memory);
  pool.retired_bytes += memory.bytes();
}

size_t fenced_bytes(int device) { return immortal<Pools>()[device].mapped; }

void fenced_trim() {
  if (state.captures) return;
  for (auto& [device, pool] : immortal<Pools>()) {
    if (!pool.mapped) continue;
    const OnDevice context(device);
    recycle(pool);
    unmap_spare(pool);
  }
}

void fenced_share(int device, int peer) {
  Pool& pool = immortal<Pools>()[device];
  if (!pool.peers.insert(peer).second) return;
  for (const auto& [start, bytes] : pool.pieces) grant({start, start + bytes}, peer);
}

}  // namespace tensorsan
