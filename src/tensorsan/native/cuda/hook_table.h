// Every function of CUDA that we stand in for.
#pragma once

#include "hook.h"

namespace tensorsan {

struct Hooks {
  Hook *first, *last;

  Hook* begin() const { return first; }
  Hook* end() const { return last; }
};

Hooks all_hooks();

}  // namespace tensorsan
