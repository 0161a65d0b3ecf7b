/* Lets Python record a program's native calls, and save the record before an error ends the process. For `repro`. */
#pragma once

#include "wrappers.h"

extern bool recorder_on;

/* Runs the invocation's hook, between the handlers `on_call` and `on_return` if it is one that matters. */
PyObject *recorder_call(Invocation *invocation);
/* Runs the handler `on_stop`. Needs the GIL. */
void recorder_stop(void);
