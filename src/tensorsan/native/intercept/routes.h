/* The hooks for each way in which Python calls foreign code. */
#pragma once

#include <Python.h>

#include "intercept/wrappers.h"

PyObject *route_extension(Invocation *invocation);
/* For `ScriptMethod.__call__`, which also calls the methods of the C++ classes in `torch.classes`. */
PyObject *route_script_method(Invocation *invocation);
PyObject *route_ctypes(Invocation *invocation);
PyObject *route_cffi(Invocation *invocation);
PyObject *route_numba(Invocation *invocation);
/* For a kernel that an interpreter runs, as Triton's does. */
PyObject *route_interpreter(Invocation *invocation);
/* For kernels that torch.compile generated. */
PyObject *route_generated(Invocation *invocation);
PyObject *route_generated_with_masks(Invocation *invocation);

/* A ctypes function that only looks at an address and is no call into foreign code, such as `cast`. */
void routes_ignore(const void *function);
