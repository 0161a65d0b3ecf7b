/* Hooks on NumPy's functions that may write to an array. */
#pragma once

#include <Python.h>

#include "intercept/wrappers.h"

PyObject *hook_array_write(Invocation *invocation);
PyObject *hook_ufunc(Invocation *invocation);
