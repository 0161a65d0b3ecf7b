/* Where a device back end, such as CUDA's, joins in. `device` is NULL until there is one. */
#pragma once

#include "device_api.h"
#include "operators.h"
#include "wrappers.h"

extern const DeviceBackend *device;

PyObject *device_core_capsule(void);
/* A plain tensor on the device has all the required dispatch keys, and none that is not allowed. */
bool device_attach(PyObject *backend, uint64_t required_keys, uint64_t allowed_keys, size_t device_offset);

/* Fills `view` and returns the device's index for such a tensor, and DEVICE_HOST for any other. */
int device_read(const TensorImpl *tensor, View *view);

/* Around each operator that is not inside another's kernel, foreign ones too. The GIL may or may not be held. */
void device_operator_start(Call *call, Values inputs);
void device_operator_end(Thread *thread, Call *call, Values outputs);
/* Around each foreign call that bypasses the dispatcher. `result` is NULL after an exception. */
void device_foreign_start(Call *call, const Invocation *invocation);
void device_foreign_end(Call *call, PyObject *result);

/* An address has got out, as the int `number` if that is not NULL. These two may be called without a back end. */
void device_exposed(const TensorImpl *tensor, PyObject *number, const char *how);
void device_storage_exposed(char *address, const char *how);
