// Every function of CUDA that we stand in for.
#pragma once

#include "cuda/intercept/hook.h"

namespace tensorsan {

Hooks all_hooks();

}  // namespace tensorsan
