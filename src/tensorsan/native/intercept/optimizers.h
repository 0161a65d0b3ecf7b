/* Keeps `optimizer_steps` up to date.
 *
 * The optimizers of one iteration share a step: the count rises when an optimizer steps that is level with it, and any
 * other only catches up. A new one is level. A `step` inside another does not count, nor does one that raises. */
#pragma once

#include <Python.h>

/* These need the GIL. The first is for each Python function that a call of `step` goes through. */
void optimizers_watch_step(PyObject *function);
void optimizers_note_made(PyObject *optimizer);
/* Has `handler` called once, when so many steps are done. It replaces any earlier request. */
void optimizers_call_at(int64_t steps, PyObject *handler);
