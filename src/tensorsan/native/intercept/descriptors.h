/* strides-ignored at a native class that describes a tensor by its address and shape, and has no room for strides. */
#pragma once

#include "intercept/wrappers.h"

/* For its `__new__`. The object has `data_ptr` and `shape`, and is documented to stand for row-major data. */
PyObject *hook_row_major(Invocation *invocation);
