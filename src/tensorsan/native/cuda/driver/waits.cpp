#include "cuda/driver/waits.h"

#include <algorithm>
#include <thread>

namespace tensorsan {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration kDeadlines[] = {4s, 1s, 250ms, 60ms, 20ms};
constexpr Duration kForgivenAfter = 60s, kSpinning = 2ms;

std::recursive_timed_mutex& turn_mutex() { return immortal<std::recursive_timed_mutex>(); }

}  // namespace

bool Patience::is_full() {
  if (misses_ && Clock::now() - missed_at_ > kForgivenAfter) misses_ = 0;
  return !misses_;
}

Duration Patience::deadline() { return kDeadlines[is_full() ? 0 : misses_]; }

void Patience::missed() {
  misses_ = std::min<int>(misses_ + 1, std::size(kDeadlines) - 1);
  missed_at_ = Clock::now();
}

Status poll(Duration deadline, const std::function<Status()>& ask) {
  for (const auto start = Clock::now();;) {
    // Read first, so that a thread that was kept from running asks once more before it gives up.
    const Duration waited = Clock::now() - start;
    const Status status = ask();
    if (status != kNotReady || waited >= deadline) return status;
    const Unlocked unlocked;
    if (waited > kSpinning)
      std::this_thread::sleep_for(waited / 50);
    else
      std::this_thread::yield();
  }
}

void turn_after_fork() { new (&turn_mutex()) std::recursive_timed_mutex; }

Turn::Turn() : is_held_(turn_mutex().try_lock()) {
  static Patience patience;
  if (is_held_) return;
  const Duration deadline = locked([] { return patience.deadline(); });
  // The overload for a steady clock needs a newer glibc than the wheels may assume.
  is_held_ = turn_mutex().try_lock_until(std::chrono::system_clock::now() + deadline);
  if (is_held_) return;
  const StateLock lock;
  patience.missed();
}

void Turn::end() {
  if (is_held_) turn_mutex().unlock();
  is_held_ = false;
}

}  // namespace tensorsan
