// The state lock, the turn and the deadlines, with several threads.
#include <thread>

#include "check.h"
#include "cuda/driver/state.cpp"
#include "cuda/driver/waits.cpp"

using namespace tensorsan;
using namespace std::chrono_literals;

void deadlines_shrink_with_each_miss() {
  Patience patience;
  CHECK(patience.is_full());
  for (const Duration expected : {4000ms, 1000ms, 250ms, 60ms, 20ms, 20ms}) {
    CHECK(patience.deadline() == expected);
    patience.missed();
  }
  CHECK(!patience.is_full());
}

void a_poll_ends_at_an_answer_or_its_deadline() {
  const StateLock lock;
  int asked = 0;
  CHECK(poll(1h, [&] { return ++asked < 3 ? kNotReady : kIllegalAddress; }) == kIllegalAddress && asked == 3);
  CHECK(poll(0s, [&] { return ++asked < 5 ? kNotReady : kSuccess; }) == kNotReady && asked == 4);
  CHECK(poll(5ms, [] { return kNotReady; }) == kNotReady);
}

// NCCL's watchdog needs the lock while another thread waits for the very work that it watches.
void a_poll_lets_go_of_a_nested_lock() {
  const StateLock outer, inner;
  bool has_run = false;
  std::thread watchdog([&] { locked([&] { has_run = true; }); });
  CHECK(poll(30s, [&] { return has_run ? kSuccess : kNotReady; }) == kSuccess);
  watchdog.join();
}

// Only the locks protect the counters, so ThreadSanitizer sees any gap in them.
void threads_take_turns() {
  constexpr int kThreads = 4, kRounds = 200;
  int under_turn = 0, under_lock = 0;
  const auto work = [&] {
    for (int round = 0; round < kRounds; ++round) {
      const Turn turn, nested;
      CHECK(turn && nested);
      const StateLock lock;
      unlocked([&] {
        ++under_turn;
        locked([&] { ++under_lock; });
      });
    }
    locked([&] { ++under_lock; });
  };
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(work);
  for (std::thread& thread : threads) thread.join();
  CHECK(under_turn == kThreads * kRounds && under_lock == kThreads * (kRounds + 1));
}

int main() {
  deadlines_shrink_with_each_miss();
  a_poll_ends_at_an_answer_or_its_deadline();
  a_poll_lets_go_of_a_nested_lock();
  threads_take_turns();
}
