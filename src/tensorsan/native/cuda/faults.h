// wild-access: errors that end the context, as they show at the end of a wait.
#pragma once

#include "launch.h"

namespace tensorsan {

// The launch was the only work that could have raised this error.
void report_fault(Status status, const Launch& launch);
// An error has shown in a place that did not cause it.
void note_late_error(Status status);

// Waits for all work on a device. Returns a reading of `state.clock` from before that, or 0 if some work is left.
// `own` is the stream that matters most. A fault that shows is the running call's if `blame_call` is set.
uint64_t wait_for_device(int device, const Order::Stream* own, bool blame_call = false);

}  // namespace tensorsan
