/* Calls into tensorsan's Python side, unseen by the program's debugger, profiler and torch.compile. */
#pragma once

#include "threads.h"

/* `handlers` has a function for each name that `callback` is given. */
void callback_set_handlers(PyObject *handlers);
void callback_set_frame_hook_switch(PyObject *function);

/* Takes the GIL and mutes the checks. False on a thread that Python does not know, where that might deadlock. */
bool callback_enter(Thread *thread, PyGILState_STATE *gil);
void callback_leave(Thread *thread, PyGILState_STATE gil);

/* Needs the GIL. `format` is Py_BuildValue's, for a tuple. Never leaves an exception set, and keeps one that was. */
PyObject *callback(const char *name, const char *format, ...);

/* Raises an exception in the calling thread at its next bytecode instruction. Steals the reference. */
void callback_raise_soon(PyObject *exception);
