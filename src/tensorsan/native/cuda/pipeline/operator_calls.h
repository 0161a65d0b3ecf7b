// Calls the detectors around one of torch's own operators.
#pragma once

#include "cuda/driver/core.h"

namespace tensorsan {

void operator_start(const DeviceCall* inputs);
void operator_end(const DeviceCall* outputs);

// Asked at each device's first operator. The allocator is wrapped in a later layer, which has its function put here.
extern bool (*is_allocator_watched)();

}  // namespace tensorsan
