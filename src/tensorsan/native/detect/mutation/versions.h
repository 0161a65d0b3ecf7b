/* Remembers the line that changes a saved tensor in place, for the error that autograd raises if backward needs it. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

/* A step of backward is about to use a tensor that it saved. */
void versions_check(const Call *node, const TensorImpl *tensor);
