/* Where a device back end, such as CUDA's, joins in. `device` is NULL until there is one. */
#pragma once

#include "operators.h"
#include "wrappers.h"

typedef struct {
  /* Around each operator that is not inside another's kernel, foreign ones too. The GIL may or may not be held. */
  void (*operator_start)(Thread *thread, Call *call, Values inputs);
  void (*operator_end)(Thread *thread, Call *call, Values outputs);
  /* Around each foreign call that bypasses the dispatcher. `result` is NULL after an exception. */
  void (*foreign_start)(Thread *thread, Call *call, const Invocation *invocation);
  void (*foreign_end)(Thread *thread, Call *call, PyObject *result);
  /* The address of a tensor that is not a plain host tensor has got out. */
  void (*exposed)(Thread *thread, const TensorImpl *tensor, const Site *site, const char *how);
} Device;

extern const Device *device;
