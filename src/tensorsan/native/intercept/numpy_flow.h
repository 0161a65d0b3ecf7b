/* Passes marks through NumPy's functions, and keeps them from warning about the pattern. See causes.h. */
#pragma once

#include <Python.h>

#include "intercept/wrappers.h"

/* `errstate` returns a context in which NumPy ignores invalid values. `float32` is NumPy's scalar type. */
void numpy_flow_know(PyObject *errstate, PyTypeObject *float32);
/* The value of a Python or NumPy float, or else 0. Runs no Python code. */
double numpy_flow_number(PyObject *object);

/* Makes the call. If it `computes` it is a ufunc or a reduction, and otherwise it is taken to copy. */
PyObject *numpy_flow_call(Invocation *invocation, bool computes);
PyObject *hook_array_copy(Invocation *invocation);
PyObject *hook_array_empty(Invocation *invocation);
