// Work that gets no wait of ours: kernels that are being timed, and those that torch itself writes in Triton.
#pragma once

#include "launch.h"

namespace tensorsan {

// An autotuner begins or ends a measurement. `change` is 1 or -1.
void note_benchmark(int change);
// A kernel's first launch in a benchmark is a warm-up, which nobody times.
bool is_timed(const Launch& launch);
inline bool is_hands_off() { return state.benchmarks || core->in_torch_kernel(); }

}  // namespace tensorsan
