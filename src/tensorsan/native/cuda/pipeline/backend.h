// The table of what the core calls.
#pragma once

#include "cuda/driver/core.h"

namespace tensorsan {

extern const DeviceBackend backend;

// As the program ends.
void finish();

}  // namespace tensorsan
