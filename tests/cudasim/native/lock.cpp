// The driver's one lock.
#include <pthread.h>

#include <mutex>
#include <utility>

#include "machine.h"

using namespace sim;

namespace {

std::mutex mutex;
thread_local int depth = 0;

void take() {
  if (!depth++) mutex.lock();
}

void give_up() {
  if (!--depth) mutex.unlock();
}

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_is_safe = pthread_atfork(take, give_up, give_up);

}  // namespace

Lock::Lock() { take(); }
Lock::~Lock() { give_up(); }

Unlock::Unlock() : depth_(std::exchange(depth, 0)) { mutex.unlock(); }
Unlock::~Unlock() { mutex.lock(), depth = depth_; }

bool sim::sleep_on(std::condition_variable& condition, std::optional<Clock::time_point> deadline) {
  std::unique_lock held(mutex, std::adopt_lock);
  deadline ? void(condition.wait_until(held, *deadline)) : condition.wait(held);
  held.release();
  return !deadline || Clock::now() < *deadline;
}
