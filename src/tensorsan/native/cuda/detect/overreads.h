// out-of-bounds-read under --exact, for reads that stop short of a guard: a redzone's pattern turns up in an output.
// Needs the state lock and an idle device.
#pragma once

#include "cuda/memory/launch.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {

class Overreads {
 public:
  explicit Overreads(const Launch& launch) : launch_(launch) {}

  void prepare(Batch& batch);
  void take_baseline(const Batch& batch);
  // After the launch. Returns whether it found one.
  bool check();

 private:
  bool report_source(Address found) const;

  const Launch& launch_;
  std::vector<size_t> jobs_;
  bool was_clean_ = false;  // No argument held the pattern before the launch.
};

}  // namespace tensorsan
