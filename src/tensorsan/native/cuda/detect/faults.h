// wild-access: errors that end the context, as they show at the end of a wait.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

// The launch was the only work that could have raised this error. Needs the state lock.
void report_fault(Status status, const Launch& launch);
// An error has shown in a place that did not cause it.
void note_late_error(Status status);

// For `after_device_wait`.
void judge_device_wait(Status status, bool blames_call);

}  // namespace tensorsan
