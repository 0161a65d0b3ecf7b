/* When one of torch's operators raises an error, asks Python whether an index was out of range. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

/* Only for an operator with OPERATOR_REFUSES, so that the others pay nothing. */
void refusal_start(Call *call, Values inputs);
void refusal_end(Thread *thread, Call *call);
