#include <Python.h>

#include "intercept/optimizers.h"

#include "base/tally.h"
#include "context/callback.h"

static vectorcallfunc run_function;
static _Thread_local int running_steps;
static PyObject *level; /* A set of addresses. */
static PyObject *due_handler;
static int64_t due_at;

/* Returns whether it was level already. */
static bool make_level(PyObject *optimizer) {
  if (!level) level = PySet_New(NULL);
  PyObject *address = level ? PyLong_FromVoidPtr(optimizer) : NULL;
  bool was_level = address && PySet_Contains(level, address) > 0;
  if (address && !was_level) PySet_Add(level, address);
  Py_XDECREF(address);
  PyErr_Clear();
  return was_level;
}

void optimizers_note_made(PyObject *optimizer) {
  optimizer_steps = MAX(optimizer_steps, 0);
  make_level(optimizer);
}

void optimizers_call_at(int64_t steps, PyObject *handler) {
  due_at = steps;
  Py_XSETREF(due_handler, Py_XNewRef(handler));
}

static void note_step(PyObject *optimizer) {
  /* The first may be older than the watching. */
  if (!make_level(optimizer) && optimizer_steps > 0) return;
  if (level) PySet_Clear(level);
  make_level(optimizer);
  optimizer_steps = MAX(optimizer_steps, 0) + 1;
  tally(TALLY_STEP);
  if (!due_handler || optimizer_steps < due_at) return;
  PyObject *handler = due_handler;
  due_handler = NULL;
  Py_XDECREF(callback_to(handler, "()"));
  Py_DECREF(handler);
}

static PyObject *run_step(PyObject *function, PyObject *const *arguments, size_t count, PyObject *names) {
  PyObject *optimizer = PyVectorcall_NARGS(count) ? arguments[0] : NULL;
  running_steps++;
  PyObject *result = run_function(function, arguments, count, names);
  if (!--running_steps && result && optimizer && !is_sandboxed) note_step(optimizer);
  return result;
}

/* The function and its code stay as they are, so neither the program nor Dynamo sees a difference. Python 3.11 passes
 * this pointer by in a plain call, but not in one with `*args`, which is how torch calls an optimizer's own `step`. */
void optimizers_watch_step(PyObject *object) {
  if (!PyFunction_Check(object)) return;
  PyFunctionObject *function = (PyFunctionObject *)object;
  if (!run_function) run_function = function->vectorcall;
  if (function->vectorcall != run_function) return;
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(function, run_step);
#else
  function->vectorcall = run_step;
#endif
}
