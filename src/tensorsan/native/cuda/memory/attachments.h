// Lets a file keep state of its own in each block or call, without those structs knowing of it.
#pragma once

#include <memory>
#include <vector>

namespace tensorsan {

class Attachments {
 public:
  // The one of that type, which is made at first use and lasts as long as its owner. Needs the state lock.
  template <class T>
  T& attached() const {
    if (slots_.empty()) slots_.resize(slot_count_);
    std::shared_ptr<void>& slot = slots_[slot_of_<T>];
    if (!slot) slot = std::make_shared<T>();
    return *static_cast<T*>(slot.get());
  }

 private:
  // Each type gets its number while the library is loaded.
  static inline size_t slot_count_ = 0;
  template <class T>
  static inline const size_t slot_of_ = slot_count_++;

  mutable std::vector<std::shared_ptr<void>> slots_;
};

}  // namespace tensorsan
