/* Which elements of an operator's result depend on the flagged elements of its arguments.
 *
 * A flag is set only where that is certain from the operator's kind. Where the rules do not know, the trail ends. */
#pragma once

#include "detect/uninitialized/flow.h"

/* From the `bad` of each input. The flags have no data if nothing is known to depend on those. */
View dependence_of_result(const Operator *op, const Flow *flow, Values inputs);
/* Gives those flags the sizes of a result. False if they do not fit it. */
bool dependence_fit(const Operator *op, View *flags, const View *result);
