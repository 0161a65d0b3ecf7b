/* Sees every operator on every thread, through the hook that torch's profiler uses. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

bool observer_set_mode(ObserverMode mode);
bool observer_is_on(void);

/* Around an operator, whichever way it was seen. `sequence` is that of the node that it may make, or -1. */
Call *observer_open(Thread *thread, Frame frame, const Operator *op, const void *key, Values inputs, int64_t sequence);
void observer_close(Thread *thread, const void *key, Values outputs);
