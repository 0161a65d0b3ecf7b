/* The checks before and after one of torch's own operators. This is the hot path: it calls no Python. */
#pragma once

#include "operators.h"

void kernel_start(Thread *thread, Call *call, Values inputs);
void kernel_end(Thread *thread, Call *call, Values outputs);
