/* Repeating a call in a copy of the process. */
#include "bindings.h"

#include "abi.h"
#include "arguments.h"
#include "events.h"
#include "patch.h"
#include "pattern.h"
#include "sandbox.h"

FUNCTION(sandbox_fork) {
  int output;
  PyObject *spans;
  PARSE("iO!", &output, &PyList_Type, &spans);
  Span keep[2 * MAX_ARGUMENTS];
  size_t count = LESSER((size_t)PyList_GET_SIZE(spans), COUNT(keep));
  for (size_t i = 0; i < count; i++)
    if (!PyArg_ParseTuple(PyList_GET_ITEM(spans, i), "KK", &keep[i].start, &keep[i].end)) return NULL;
  bool is_first = !settings.sandboxed;
  if (is_first)
    Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "acquire_lock", NULL)); /* As os.fork does. */
  arena_pause();
  pid_t child = sandbox_fork(output, keep, count);
  int error = errno;
  if (child) {
    arena_resume();
    if (is_first) Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "release_lock", NULL));
    return child > 0 ? PyLong_FromLong(child) : (errno = error, PyErr_SetFromErrno(PyExc_OSError));
  }
  after_fork_in_child();
  events_redirect(output);
  settings.on_error = ON_ERROR_STOP;
  if (is_first) PyOS_AfterFork_Child();
  sandbox_take_refusal();
  return PyLong_FromLong(0);
}

FUNCTION(sandbox_refused) { return PyBool_FromLong(sandbox_take_refusal()); }

FUNCTION(sandbox_place) {
  Span bytes;
  int at_start;
  PARSE("KKp", &bytes.start, &bytes.end, &at_start);
  char *placed = sandbox_place(bytes, at_start);
  return placed ? PyLong_FromVoidPtr(placed) : PyErr_NoMemory();
}

FUNCTION(sandbox_refill) {
  Address address;
  PyObject *element;
  PARSE("KS", &address, &element);
  const Block *block = settings.sandboxed ? arena_find_live((void *)address) : NULL;
  const DType *dtype = block ? block->life.poisoned_as : NULL;
  if (dtype && dtype->itemsize == PyBytes_GET_SIZE(element)) {
    View whole = view_of_elements(block->data, block->size, dtype);
    pattern_count(&whole, dtype, PyBytes_AS_STRING(element));
  }
  Py_RETURN_NONE;
}

FUNCTION(sandbox_allocate) {
  int at_start, at_end;
  unsigned char filler;
  PARSE("ppb", &at_start, &at_end, &filler);
  if (settings.sandboxed) settings.at_start = at_start, settings.exact = at_end, settings.filler = filler;
  Py_RETURN_NONE;
}

FUNCTION(sandbox_unbox) {
  Address values;
  Py_ssize_t index;
  PARSE("Kn", &values, &index);
  void *to_python = patch_symbol("libtorch_python.so", "_ZN5torch3jit10toPyObjectEN3c106IValueE");
  /* It takes its argument by value, and so may empty the original: only a copy of the process can afford that. */
  if (!to_python || !settings.sandboxed)
    return PyErr_Format(PyExc_RuntimeError, "cannot unbox an operator's arguments");
  PyObject *object = NULL;
  abi_call_returning(&object, (Value *)values + index, to_python);
  return object;
}

PyMethodDef sandbox_functions[] = {
    ENTRY(sandbox_fork),
    ENTRY(sandbox_refused),
    ENTRY(sandbox_place),
    ENTRY(sandbox_refill),
    ENTRY(sandbox_allocate),
    ENTRY(sandbox_unbox),
    {0},
};
