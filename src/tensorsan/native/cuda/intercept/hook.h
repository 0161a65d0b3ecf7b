// A function of CUDA that we stand in for, and one call of it.
#pragma once

#include "cuda/pipeline/launches.h"

namespace tensorsan {

// torch's own launches and copies are seen as operators instead.
enum Audience { kTorch = 1, kForeign = 2, kEveryone = kTorch | kForeign };

struct Hook {
  const char* name;
  void* replacement;
  Audience audience;
  void* original = nullptr;
  bool in_runtime = false, per_thread = false, is_async = false;  // As its name says.

  template <class... Arguments>
  Status operator()(Arguments... arguments) const {
    return reinterpret_cast<Status (*)(Arguments...)>(original)(arguments...);
  }
};

// A table of them, for a loop.
struct Hooks {
  Hook *first, *last;

  Hook* begin() const { return first; }
  Hook* end() const { return last; }
};

// An integer or a pointer that is passed on unread. A hook may take more of them than its function has.
using Opaque = void*;

// One call of a hooked function.
struct Call {
  const Hook& original;
  const void* caller;

  Handle stream(Handle given) const { return !given && original.per_thread ? kPerThreadStream : given; }
  int device() const;
  Launch launch(Launch::Kind kind, Handle given) const;
};

}  // namespace tensorsan
