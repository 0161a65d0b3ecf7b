/* What is counted, and the change from one mode to another. */
#include <Python.h>

#include "base/tally.h"
#include "detect/nonfinite/nonfinite.h"
#include "intercept/optimizers.h"
#include "log/logfile.h"
#include "module/bindings.h"
#include "pipeline/blocks.h"

FUNCTION(watch_step) {
  PyObject *function;
  PARSE("O", &function);
  optimizers_watch_step(function);
  Py_RETURN_NONE;
}

FUNCTION(note_optimizer) {
  PyObject *optimizer;
  PARSE("O", &optimizer);
  optimizers_note_made(optimizer);
  Py_RETURN_NONE;
}

FUNCTION(optimizer_steps) { return PyLong_FromLongLong(optimizer_steps); }

FUNCTION(restart_steps) {
  optimizer_steps = -1;
  Py_RETURN_NONE;
}

FUNCTION(call_at_step) {
  long long steps;
  PyObject *handler;
  PARSE("LO", &steps, &handler);
  optimizers_call_at(steps, handler == Py_None ? NULL : handler);
  Py_RETURN_NONE;
}

FUNCTION(open_tallies) {
  long long offset;
  PARSE("L", &offset);
  tallies = logfile_map(offset, NULL);
  tally(TALLY_PROCESS);
  return PyLong_FromVoidPtr(tallies);
}

FUNCTION(use_tallies) {
  Address address;
  PARSE("K", &address);
  tallies = (void *)address;
  Py_RETURN_NONE;
}

/* These two may wait for a GPU. */
FUNCTION(note_gap) {
  PyThreadState *state = PyEval_SaveThread();
  blocks_note_gap();
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

FUNCTION(leave_nans) {
  PyThreadState *state = PyEval_SaveThread();
  nonfinite_leave();
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

PyMethodDef mode_functions[] = {
    ENTRY(watch_step),   ENTRY(note_optimizer), ENTRY(optimizer_steps), ENTRY(restart_steps), ENTRY(call_at_step),
    ENTRY(open_tallies), ENTRY(use_tallies),    ENTRY(note_gap),        ENTRY(leave_nans),    {0},
};
