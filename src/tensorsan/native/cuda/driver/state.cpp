#include "cuda/driver/state.h"

#include <utility>

namespace tensorsan {
namespace {

thread_local int lock_depth;

}  // namespace

State& state = immortal<State>();

StateLock::StateLock() {
  if (!lock_depth++) state.mutex.lock();
}

StateLock::~StateLock() {
  if (!--lock_depth) state.mutex.unlock();
}

Unlocked::Unlocked() : depth_(std::exchange(lock_depth, 0)) {
  if (depth_) state.mutex.unlock();
}

Unlocked::~Unlocked() {
  if (depth_) state.mutex.lock();
  lock_depth = depth_;
}

}  // namespace tensorsan
