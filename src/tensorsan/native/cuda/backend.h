// What the core calls: around operators and foreign calls, and when an address gets out.
#pragma once

#include "state.h"

namespace tensorsan {

extern const DeviceBackend backend;

// As the program ends.
void finish();

}  // namespace tensorsan
