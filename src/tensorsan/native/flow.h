/* Passes marks from an operator's arguments to its results. See causes.h.
 *
 * Bad floats are NaNs, so the operator itself shows which elements of a result depend on them. Where it cannot, as in
 * a comparison, the rules in dependence.c work that out, and a shadow holds it. */
#pragma once

#include "operators.h"

/* Returns whether `flow_end` is needed. */
bool flow_start(Thread *thread, Call *call, Values inputs);
void flow_end(Thread *thread, Call *call, Values outputs);
