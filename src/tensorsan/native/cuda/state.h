// What the CUDA back end knows: the allocator's blocks, and the order of the work on them.
#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "order.h"
#include "views.h"

namespace tensorsan {

constexpr size_t kKiB = 1 << 10, kMiB = 1 << 20;

inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// A line of the program, and the operator or function that it was calling.
struct Place {
  const Site* site = nullptr;
  const char* by = nullptr;
};

// An operator or a launch that was given part of a block.
struct Access {
  Order::Moment moment;
  Range range;
  bool solid;  // It covers all of `range`.
  bool writes;
  Place place;
  const char* kernel;  // Null for one of torch's operators.
  // An operator or a copy touches all of its view. A kernel is only known to have changed something in each `grain`
  // bytes of `changed`.
  bool is_exact = true;
  Range changed = {};
  size_t grain = 0;
};

// A launch that was given a block, and could not be waited for.
struct UncheckedLaunch {
  Place place;
  const Order::Stream* stream;
  uint64_t time;  // On `state.clock`.
};

struct Exposure {
  View view;
  uint64_t time;  // On `state.clock`.
};

struct Block;
using BlockPtr = std::shared_ptr<Block>;

//     | red zone | data | rounding and red zone |
//     outer.start                               outer.end
struct Block {
  int device;
  Range outer, data;
  Order::Moment birth;    // The operator that made it writes from then on, and may wait for its stream before it ends.
  Order::Stream* stream;  // torch reuses the memory on this one without waiting.

  // One of these says who takes it back.
  void (*release)(void*) = nullptr;
  Range fenced;
  size_t charged = 0;  // Its size in torch's statistics.

  uint64_t made_at, freed_at = 0;  // On `state.clock`.
  bool released = false;           // The memory is no longer ours to touch.
  bool poisoned_as_freed = false;
  uint64_t zones_clean_at = 0;  // When they were last painted or found whole, or 0 if they are not painted.
  uint8_t zone_tag = 0;         // Part of their pattern.
  bool returned = false;        // By an operator.
  bool reached_by_launch = false;
  bool shared = false;  // With another process, which may write at any time.

  Place made, exposed, freed;
  std::vector<UncheckedLaunch> suspects;  // Oldest first. Its zones have not been found whole since they ended.
  View whole = {};                        // The first view that was all of it, if `dtype` is set.
  std::vector<Exposure> exposures;
  bool exposures_forgotten = false;
  std::vector<Access> uses;
  std::vector<Order::Stream*> recorded;  // By record_stream.
  std::vector<BlockPtr>
      replaces;  // Freed blocks that were still in use when it was made, and whose place it could have.

  // While it may hold bytes that nothing wrote.
  const Site* unwritten_from = nullptr;
  const Site* partly_written = nullptr;
  DeviceMark mark = {};
  std::shared_ptr<Event> filled;  // Until the host has seen that the pattern is in place.

  bool live() const { return !freed_at; }
  bool may_be_in_others_use() const {
    return std::any_of(replaces.begin(), replaces.end(), [](const BlockPtr& freed) { return freed->released; });
  }
  Range zone_before() const { return {outer.start, data.start}; }
  Range zone_after() const { return {data.end, outer.end}; }
};

struct State {
  std::recursive_mutex mutex;
  std::map<Address, BlockPtr> blocks;  // Live and quarantined, by `outer.start`.
  Order order;
  uint64_t clock = 1;
  // While a graph is captured, waiting for the device is illegal, and nothing that is launched runs.
  std::atomic<int> captures = 0;
  int open_calls = 0;  // Into foreign code, which may queue anything.
  // Kernels are being timed, and a wait of ours would change which one wins.
  std::atomic<int> benchmarks = 0;
  std::atomic<bool> context_lost = false;
  // In tensorsan.check, red zones are wide and every launch is rehearsed.
  std::atomic<bool> checking = false;
  // Some library can order streams without our seeing it.
  std::atomic<bool> order_is_partial = false;
  // Some kernel has variables in device memory, which running it again would change.
  std::atomic<bool> kernels_keep_state = false;

  bool may_wait() const { return !captures && !context_lost; }
};

extern State& state;
extern const DeviceCore* core;

// torch's NCCL watchdog needs this, so never wait or call torch while holding it.
class StateLock {
 public:
  StateLock();
  ~StateLock();
  StateLock(const StateLock&) = delete;
};

// Lets go of the state lock for a scope, however often this thread has taken it.
class Unlocked {
 public:
  Unlocked();
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;

 private:
  int depth_;
};

// The block that has the address in its data or its red zones. Needs the lock, like the next one.
const BlockPtr& block_at(Address address);
void note_use(Block& block, const Access& use);

Place current_place();
// Copies text that must last as long as the process.
const char* keep(const std::string& text);
inline void unchecked(const std::string& what, const std::string& why) { core->unchecked(what.c_str(), why.c_str()); }

}  // namespace tensorsan
