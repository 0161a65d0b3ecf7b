/* Questions to torch that need neither Python nor the GIL. Each answers false if this torch does not export it. */
#pragma once

#include "context/tensors.h"

void torch_state_init(void);
/* Whether a C++ exception is on its way out of the running call. */
bool torch_is_raising(void);
/* In deterministic mode `empty` has documented values. */
bool torch_fills_empty(void);
bool torch_requires_grad(const TensorImpl *tensor);
/* Whether a write to the tensor now is one that an optimizer makes: it requires a gradient, and none is recorded. */
bool torch_is_updating_parameter(const TensorImpl *tensor);
/* The sequence number that autograd will give this thread's next node, or -1 if it is making none. */
int64_t torch_next_node(void);
/* Whether a step of backward has turned gradients on to run forward code again, as activation checkpointing does. */
bool torch_is_recomputing(void);
