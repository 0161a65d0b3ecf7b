/* Passes marks through operators on a device. See causes.h.
 *
 * A GPU drops a NaN's payload, and each look at its memory makes the host wait. So only the back end's search for the
 * pattern looks at values. From there on a mark describes a whole storage, by the kinds of the operators alone. */
#pragma once

#include "call/operand.h"
#include "context/tensors.h"
#include "context/threads.h"

/* Each follows the back end's own step, and needs a back end. */
void device_flow_start(Thread *thread, Call *call, Values inputs);
void device_flow_end(Thread *thread, Call *call, Values outputs);
void device_flow_after_foreign_call(Thread *thread, const Call *call);

/* Does nothing unless the operand is on a device. */
void device_flow_check(Thread *thread, Harm harm, const Operand *operand);
/* Takes the marks off all storages. */
void device_flow_forget(void);
