/* Remembers the line that changes a saved tensor in place, for the error that autograd raises if backward needs it. */
#pragma once

#include "call/operand.h"
#include "context/tensors.h"
#include "context/threads.h"

/* An operator is about to write to a tensor in whose storage something is saved. */
void versions_note_write(Thread *thread, Call *call, const Operand *written);
/* A step of backward is about to use a tensor that it saved. */
void versions_check(const Call *node, const TensorImpl *tensor);
