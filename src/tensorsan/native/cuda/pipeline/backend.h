// The table of what the host calls.
#pragma once

#include "cuda/driver/core.h"

namespace tensorsan {

extern const DeviceBackend backend;

// As the program ends.
void finish();

}  // namespace tensorsan
