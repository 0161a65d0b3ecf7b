// Measures which parts of its arguments a kernel writes, by hashing them in pieces before and after it.
// Needs the state lock and an idle device.
#pragma once

#include "cuda/memory/launch.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {

class ChangeMeter {
 public:
  explicit ChangeMeter(Launch& launch) : launch_(launch) {}

  // `has_uninitialized` says that an argument may be uninitialized.
  void prepare(Batch& batch, bool has_uninitialized);
  void take_baseline(const Batch& batch);
  void search(Batch& batch);
  // Fills in the launch's pointers.
  void conclude(const Batch& batch);

 private:
  struct Piece {
    Pointer* pointer;
    Range range;
    kernels::Elements elements;
    size_t job;
    kernels::Word digest = 0;
  };

  void add(Batch& batch, Pointer& pointer, size_t pieces);

  Launch& launch_;
  std::vector<Piece> pieces_;
};

}  // namespace tensorsan
