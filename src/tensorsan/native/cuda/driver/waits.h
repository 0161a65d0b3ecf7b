// How tensorsan waits: by polling, with a deadline, and without the state lock.
//
// A kernel may run until the host does something later, as NCCL's receive does, so no wait is sure to end.
#pragma once

#include <chrono>
#include <functional>

#include "cuda/driver/state.h"

namespace tensorsan {

using Duration = std::chrono::steady_clock::duration;

// For work that is known to end by itself.
constexpr std::chrono::seconds kLongDeadline{20};

// Why a check was left out.
constexpr char kOtherWork[] = "other work on the GPU did not end in time";
constexpr char kOtherThread[] = "another thread used a GPU meanwhile";
constexpr char kOtherTurn[] = "another thread's launch was being checked for too long";

// A deadline that shrinks with each miss, so that a program that blocks at every step pays little for it.
// Needs the state lock.
class Patience {
 public:
  Duration deadline();
  void missed();
  // Nothing has been missed lately.
  bool is_full();

 private:
  int misses_ = 0;
  std::chrono::steady_clock::time_point missed_at_;
};

// Asks until the answer is not kNotReady, or the deadline passes. Needs the state lock, and lets go of it in between.
Status poll(Duration deadline, const std::function<Status()>& ask);

// Held while foreign work is checked, so that two threads' damage is not confused. Take it before the state lock.
class Turn {
 public:
  Turn();
  ~Turn() { end(); }
  Turn(const Turn&) = delete;
  // False if another thread kept it past the deadline.
  explicit operator bool() const { return is_held_; }
  void end();

 private:
  bool is_held_;
};

void turn_after_fork();

}  // namespace tensorsan
