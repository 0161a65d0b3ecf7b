/* The ways in which values leave torch other than through an operator. See harm.h. */
#pragma once

#include "wrappers.h"

/* For a tensor that is about to become a list, to be shared with NumPy, or to give away its storage. */
void readout_list(Thread *thread, Block *block, const View *view);
void readout_array(Thread *thread, Block *block, const View *view);
void readout_storage(Thread *thread, Block *block, const View *view);
/* For a storage that may move out of the arena, as to shared memory. `block` may be NULL. */
void readout_move(Block *block);

PyObject *hook_print(Invocation *invocation);
PyObject *hook_backward_roots(Invocation *invocation);
