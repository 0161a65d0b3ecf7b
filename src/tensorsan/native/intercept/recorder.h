/* Lets Python record a program's native calls, and save the record before an error ends the process. For `repro`. */
#pragma once

#include <Python.h>

#include "intercept/wrappers.h"

extern bool recorder_on;

/* Runs the invocation's hook, between the handlers `on_call` and `on_return` if it is one that matters. */
PyObject *recorder_call(Invocation *invocation);
/* From now on, the handler `on_stop` also runs before an error ends the process. */
void recorder_start(void);
