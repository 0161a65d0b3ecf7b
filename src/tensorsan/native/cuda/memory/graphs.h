// The blocks that each graph's foreign kernels were given. Needs the state lock.
#pragma once

#include <set>

#include "cuda/memory/launch.h"

namespace tensorsan {

struct Graphs {
  std::map<Handle, std::set<BlockPtr>> blocks;  // By graph or executable graph.
  std::set<Handle> editable;                    // Those that are not executable.
  std::set<BlockPtr> capturing;
  bool is_mixed = false;  // Captures overlapped, so it is not known whose blocks those are.

  void add_captured(const Launch& launch) {
    for (const Pointer& pointer : launch.pointers)
      if (pointer.block && pointer.holder == Pointer::kParameter) capturing.insert(pointer.block);
  }
};

inline Graphs& graphs() { return immortal<Graphs>(); }

}  // namespace tensorsan
