#include "cuda/memory/guards.h"

#include <utility>

#include "cuda/driver/streams.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {
namespace {

constexpr size_t kRecycleAfter = 256 * MIB;

struct FreedPiece {
  Range memory;
  uint64_t at;
  std::set<const Order::Stream*> streams;
};

struct Pool {
  size_t granule = 0, budget = 0, mapped = 0, freed_bytes = 0;
  std::map<Address, size_t> pieces;
  std::vector<FreedPiece> freed;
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

// Puts memory behind reserved addresses.
bool back(Range memory, int device) {
  const AllocationProperties wanted = properties(device);
  const Unlocked unlocked;
  unsigned long long physical;
  if (driver.cuMemCreate(&physical, memory.bytes(), &wanted, 0)) return false;
  const bool ready = !driver.cuMemMap(memory.start, memory.bytes(), 0, physical, 0) && grant(memory, device);
  driver.cuMemRelease(physical);  // The mapping keeps it alive.
  return ready;
}

Range map(Pool& pool, int device, size_t bytes) {
  Address reserved;
  if (pool.mapped + bytes > pool.budget || driver.cuMemAddressReserve(&reserved, bytes + 2 * pool.granule, 0, 0, 0))
    return {};
  const Range memory = {reserved + pool.granule, reserved + pool.granule + bytes};
  pool.mapped += bytes;
  bool ready = back(memory, device);
  pool.pieces[memory.start] = bytes;
  for (const int peer : std::set(pool.peers)) ready = ready && grant(memory, peer);
  if (!ready) unmap(pool, memory);
  return ready ? memory : Range{};
}

void recycle(Pool& pool) {
  const auto make_spare = [&](const FreedPiece& piece) {
    for (const Order::Stream* stream : piece.streams)
      if (idle_since(*stream) < piece.at && query_stream(*stream)) return false;
    pool.spare.emplace(piece.memory.bytes(), piece.memory.start);
    pool.freed_bytes -= piece.memory.bytes();
    return true;
  };
  erase_if(pool.freed, make_spare);
}

void unmap_spare(Pool& pool) {
  for (const auto& [bytes, start] : std::exchange(pool.spare, {})) unmap(pool, {start, start + bytes});
}

}  // namespace

Range guarded_allocate(int device, size_t bytes) {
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
  if (!has_spare && (pool.freed_bytes >= kRecycleAfter || !is_idle)) recycle(pool);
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
size_t guard_gap(int device) {
  constexpr int kBlackwell = 10;
  int major = 0;
  driver.cuDeviceGetAttribute(&major, kAttributeMajor, device);
  return major >= kBlackwell ? 128 * KIB : 0;
}

void guarded_free(const Block& block, std::set<const Order::Stream*> users) {
  users.insert(block.recorded.begin(), block.recorded.end());
  users.insert(block.stream);
  Pool& pool = immortal<Pools>()[block.device];
  pool.freed.push_back({block.guarded, ++state.clock, std::move(users)});
  pool.freed_bytes += block.guarded.bytes();
}

size_t guarded_bytes(int device) { return immortal<Pools>()[device].mapped; }

void guarded_trim() {
  for (auto& [device, pool] : immortal<Pools>()) {
    if (!pool.mapped || !wait_for_device(device, nullptr) || !is_idle_now(device)) continue;
    const OnDevice context(device);
    recycle(pool);
    unmap_spare(pool);
  }
}

void guarded_share(int device, int peer) {
  Pool& pool = immortal<Pools>()[device];
  if (!pool.peers.insert(peer).second) return;
  for (const auto& [start, bytes] : std::map(pool.pieces)) grant({start, start + bytes}, peer);
}

}  // namespace tensorsan
