// launch-error: keeps the launches that the GPU refused until it is clear whether the program noticed.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

bool has_failures();
// For every launch, refused or not.
void note_launch_status(const Launch& launch, Status status);
// Foreign code has fetched this thread's last error.
void note_error_fetched(Status status);
// A foreign call of this thread has ended.
void judge_failures_of_call(const DeviceOutcome& outcome);
// The program goes on to other work, or ends, without having asked.
void report_ignored_failures(bool of_every_thread = false);

}  // namespace tensorsan
