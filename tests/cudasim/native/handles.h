// Hands out the handles of streams and events, and knows which of them are alive.
#pragma once
#include <unordered_set>

#include "machine.h"

namespace sim {

template <class T>
class Handles {
 public:
  T* create(T value) {
    T* handle = destroyed_.size() > kHeldBack ? destroyed_.front() : nullptr;
    handle ? destroyed_.pop_front() : void(handle = new T);
    *handle = std::move(value);
    return alive_.insert(handle), handle;
  }

  void destroy(T* handle) {
    alive_.erase(handle);
    *handle = {};
    destroyed_.push_back(handle);
  }

  T* checked(T* handle, const char* what) const {
    if (!alive_.contains(handle)) abort_on(what, handle, "was destroyed, or never created");
    if (handle->context->destroyed) abort_on(what, handle, "was destroyed with its context");
    return handle;
  }

 private:
  // A driver uses addresses again. The latest few are held back, so that a stale use of one shows.
  static constexpr size_t kHeldBack = 16;
  std::unordered_set<T*> alive_;
  std::deque<T*> destroyed_;
};

}  // namespace sim
