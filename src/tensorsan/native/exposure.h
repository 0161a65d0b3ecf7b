/* Hooks on torch's and NumPy's own functions that hand out an address, or touch data without an operator. */
#pragma once

#include "wrappers.h"

PyObject *hook_data_ptr(Invocation *invocation);
PyObject *hook_to_numpy(Invocation *invocation);
PyObject *hook_to_dlpack(Invocation *invocation);
PyObject *hook_tensor_read(Invocation *invocation);
PyObject *hook_to_list(Invocation *invocation);
PyObject *hook_borrow(Invocation *invocation);
PyObject *hook_storage_address(Invocation *invocation);
PyObject *hook_storage_move(Invocation *invocation);

PyObject *hook_array_address(Invocation *invocation);
PyObject *hook_ufunc(Invocation *invocation);
PyObject *hook_array_write(Invocation *invocation);
