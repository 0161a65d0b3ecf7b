/* The steps around one of torch's own operators. This is the hot path. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

void operator_call_start(Thread *thread, Call *call, Values inputs);
void operator_call_end(Thread *thread, Call *call, Values outputs);
