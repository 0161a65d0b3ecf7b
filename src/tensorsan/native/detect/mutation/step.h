/* Whether a step of backward is affected by a change to a tensor that it has unpacked.
 *
 * The step runs to its end in sandboxes, with the saved values put back and with the changed ones, and
 * their gradients are compared. watch/torch/steps.py makes the sandboxes. */
#pragma once

#include "detect/mutation/saves.h"

/* `entry` is in the table, where another thread may remove it, and `save` is a copy of it. Takes `saves_lock`. */
StepVerdict step_judge(Thread *thread, const Call *node, const Save *entry, const Save *save, const Site *culprit);

/* A step may also deliver a gradient by writing to a tensor. In a sandbox, these follow such writes, and hash them. */
void step_note_write(const View *view);
uint64_t step_hash_writes(void);

/* Ends a sandbox whose step has thrown an exception. */
void step_raised(Thread *thread, const Call *node);
