// What the back end knows of the process as a whole, and the lock that protects nearly all of its data.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/driver/order.h"
#include "cuda/driver/range.h"

namespace tensorsan {

struct State {
  std::recursive_mutex mutex;
  Order order;
  uint64_t clock = 1;  // Counts our own steps, to tell which of two came first.
  int open_calls = 0;  // Into foreign code, which may queue anything.
  // While a graph is captured, waiting for the device is illegal, and nothing that is launched runs.
  std::atomic<int> captures = 0;
  // Kernels are being timed, and a wait of ours would change which one wins.
  std::atomic<int> benchmarks = 0;
  std::atomic<bool> context_lost = false;
  // In tensorsan.check, redzones are wide and every launch is replayed.
  std::atomic<bool> checking = false;
  // Some library can order streams without our seeing it.
  std::atomic<bool> order_is_partial = false;
  // Some graph has a node that orders it with work outside it.
  std::atomic<bool> graphs_have_events = false;
  // Some kernel has variables in device memory, which a replay would change.
  std::atomic<bool> kernels_keep_state = false;

  bool may_wait() const { return !captures && !context_lost; }
};

extern State& state;

// Kernels that are being timed, and those that torch itself writes in Triton, get no wait of ours.
inline bool is_hands_off() { return state.benchmarks || core->in_torch_kernel(); }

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

// Return what the action returns, with and without the state lock.
template <class Action>
auto locked(Action action) {
  const StateLock lock;
  return action();
}

template <class Action>
auto unlocked(const Action& action) {
  const Unlocked without_lock;
  return action();
}

}  // namespace tensorsan
