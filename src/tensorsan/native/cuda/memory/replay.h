// Runs a kernel again on copies of its blocks. Needs the state lock and an idle device.
#pragma once

#include "cuda/memory/launch.h"
#include "cuda/memory/scratch.h"

namespace tensorsan {

class Replay {
 public:
  // A block's bytes on the host, with a margin on each side.
  struct Image {
    const Block* block;
    size_t margin;
    std::vector<char> bytes;

    char* at(Address address) { return &bytes[address - block->data.start + margin]; }
    const char* at(Address address) const { return &bytes[address - block->data.start + margin]; }
    Range range() const { return {block->data.start - margin, block->data.end + margin}; }
  };
  using Images = std::vector<Image>;

  // Says under `unchecked` that `purpose` was not checked, if the kernel might reach memory that has no copy.
  Replay(const Launch& launch, const char* purpose);

  bool is_possible() const { return !originals_.empty(); }
  const Images& originals() const { return originals_; }
  // The images after the kernel has run on them, or none.
  Images run(Images images);

 private:
  const char* copy_blocks();

  const Launch& launch_;
  Images originals_;
  std::vector<Scratch> copies_;
};

}  // namespace tensorsan
