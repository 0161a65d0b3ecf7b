/* Opens and closes the call of an operator, whichever way it was seen. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

/* `sequence` is the number of the node that it may make, or -1. NULL if it is not followed. */
Call *observed_call_open(Thread *thread, Frame frame, const Operator *op, const void *key, Values inputs,
                         int64_t sequence);
/* Also closes a node of backward. */
void observed_call_close(Thread *thread, const void *key, Values outputs);
