/* Shows the device back end each call. These need one. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

PyObject *device_core_capsule(void);

/* Around each of torch's operators that is not inside another's kernel. The GIL may or may not be held. */
void device_operator_start(Call *call, Values inputs);
void device_operator_end(Thread *thread, Call *call, Values outputs);
/* Around each foreign call. */
void device_foreign_start(Thread *thread, Call *call);
void device_foreign_end(Call *call, PyObject *result);
