// Calls the detectors around a kernel, a copy or a graph.
#pragma once

#include <functional>

#include "cuda/memory/launch.h"

namespace tensorsan {

// Gives the work to CUDA.
using Perform = std::function<Status()>;

// Calls `perform` between the checks, unless that would end the context, and returns its status.
Status watch_launch(Launch& launch, const Perform& perform);
// For work of which nothing is known but its stream.
Status perform_unchecked(const Launch& launch, const Perform& perform);

// An autotuner begins or ends a measurement. `change` is 1 or -1.
void note_benchmark(int change);

}  // namespace tensorsan
