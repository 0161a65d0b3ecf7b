// A function of CUDA that we stand in for, and one call of it.
#pragma once

#include "launch.h"

namespace tensorsan {

enum Audience { kEveryone, kForeign };  // torch's own launches and copies are seen as operators instead.

struct Hook {
  const char* name;
  void* replacement;
  Audience audience;
  void* original = nullptr;
  bool in_runtime = false, per_thread = false;

  template <class... Arguments>
  Status operator()(Arguments... arguments) const {
    return reinterpret_cast<Status (*)(Arguments...)>(original)(arguments...);
  }
};

// One call of a hooked function.
struct Call {
  const Hook& original;
  const void* caller;

  Handle stream(Handle given) const { return !given && original.per_thread ? kPerThreadStream : given; }
  int device() const;
  Launch launch(Launch::Kind kind, Handle given) const {
    Launch launch = {kind, original.name, device(), stream(given), caller};
    launch.through_runtime = original.in_runtime;
    return launch;
  }
};

}  // namespace tensorsan
