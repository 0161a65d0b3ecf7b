// Device memory of our own, outside torch's allocator. Needs the state lock, and may let go of it.
#pragma once

#include "cuda/driver/driver.h"

namespace tensorsan {

// Freeing waits for the whole device, so the memory is kept for the next time.
class Scratch {
 public:
  Scratch(int device, size_t bytes);
  Scratch(Scratch&& other) noexcept;
  ~Scratch();
  // Zero if there was no memory.
  Address start() const { return start_; }

 private:
  int device_;
  size_t bytes_;
  Address start_ = 0;
};

// Gives the driver back what is not in use, on the devices that are idle.
void trim_scratch();

}  // namespace tensorsan
