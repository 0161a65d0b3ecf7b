/* Replaying a call in a sandbox. */
#include <Python.h>

#include "base/pattern.h"
#include "base/process.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "call/sampling.h"
#include "context/interrupts.h"
#include "detect/replay.h"
#include "detect/stores.h"
#include "detect/uninitialized/marks.h"
#include "intercept/abi.h"
#include "intercept/frees.h"
#include "log/events.h"
#include "module/bindings.h"
#include "os/confine.h"
#include "os/libraries.h"
#include "os/patch.h"

#include "pipeline/blocks.h"

static void become_sandbox(int output, bool is_first) {
  events_redirect(output);
  if (!is_first) return;
  confine_tolerate(true); /* What the program's fork handlers try says nothing about the call. */
#ifdef Py_GIL_DISABLED
  PyOS_BeforeFork(); /* It stops the world, which the next call starts again. In the parent its handlers would show. */
#endif
  PyOS_AfterFork_Child();
  confine_tolerate(false);
}

FUNCTION(sandbox_fork) {
  PyObject *spans;
  PARSE("O!", &PyList_Type, &spans);
  Span keep[2 * MAX_FOREIGN_OPERANDS];
  size_t count = MIN((size_t)PyList_GET_SIZE(spans), COUNT(keep));
  for (size_t i = 0; i < count; i++)
    if (!PyArg_ParseTuple(PyList_GET_ITEM(spans, i), "KK", &keep[i].start, &keep[i].end)) return NULL;
  bool is_first = !is_sandboxed;
  if (is_first)
    Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "acquire_lock", NULL)); /* As os.fork does. */
  Sandbox sandbox;
  int error = replay_fork(&sandbox, keep, count) ? 0 : errno;
  if (!error && !sandbox.pid) {
    become_sandbox(sandbox.pipe, is_first);
  } else if (is_first) {
    Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "release_lock", NULL));
  }
  errno = error;
  return error ? PyErr_SetFromErrno(PyExc_OSError) : Py_BuildValue("ii", sandbox.pid, sandbox.pipe);
}

FUNCTION(sandbox_collect) {
  enum { CHUNK_BYTES = 64 * KIB };
  Sandbox sandbox = {0};
  double max_seconds, seconds;
  PARSE("iid", &sandbox.pid, &sandbox.pipe, &max_seconds);
  PyObject *output = PyByteArray_FromStringAndSize(NULL, 0);
  Py_ssize_t length = 0, bytes = 0;
  while (output && max_seconds > 0 && bytes >= 0 && !PyByteArray_Resize(output, length + CHUNK_BYTES)) {
    char *end = PyByteArray_AS_STRING(output) + length;
    PyThreadState *state = PyEval_SaveThread();
    bytes = sandbox_read(&sandbox, end, CHUNK_BYTES, max_seconds);
    PyEval_RestoreThread(state);
    length += MAX(bytes, 0);
    if (bytes >= 0 && interrupts_are_urgent()) {
      sandbox.given_up = SANDBOX_INTERRUPTED;
      bytes = -1;
    }
  }
  int status = sandbox_end(&sandbox, &seconds);
  if (PyErr_Occurred() || PyByteArray_Resize(output, length)) {
    Py_XDECREF(output);
    return NULL;
  }
  return Py_BuildValue("Nid", output, status, seconds);
}

FUNCTION(pause_alarm) {
  int pauses;
  PARSE("p", &pauses);
  (pauses ? interrupts_pause_alarm : interrupts_resume_alarm)();
  Py_RETURN_NONE;
}

FUNCTION(sampled_call) {
  Thread *thread = thread_current();
  const Call *call = thread ? call_top(thread) : NULL;
  return Py_BuildValue("KK", (Address)sampling_calls(), (Address)(call ? call->code : NULL));
}

FUNCTION(sample_again) {
  Thread *thread = thread_current();
  const Call *call = thread ? call_top(thread) : NULL;
  if (call && call->kind == CALL_FOREIGN) sampling_request(foreign_of(call)->key);
  Py_RETURN_NONE;
}

FUNCTION(sandbox_place) {
  Span bytes;
  int at_start;
  PARSE("KKp", &bytes.start, &bytes.end, &at_start);
  char *placed = sandbox_place(bytes, at_start);
  frees_note_placed(placed);
  return placed ? PyLong_FromVoidPtr(placed) : PyErr_NoMemory();
}

FUNCTION(sandbox_refill) {
  Address address;
  PyObject *element;
  PARSE("KS", &address, &element);
  const Block *block = is_sandboxed ? arena_find_live((void *)address) : NULL;
  const DType *dtype = block ? uninit_of(block)->dtype : NULL;
  if (dtype && dtype->itemsize == PyBytes_GET_SIZE(element)) {
    View whole = view_of_elements(block->data, block->size, dtype);
    pattern_count(&whole, dtype, PyBytes_AS_STRING(element));
  }
  Py_RETURN_NONE;
}

FUNCTION(sandbox_allocate) {
  int at_start, at_end;
  unsigned char fill_byte;
  PARSE("ppb", &at_start, &at_end, &fill_byte);
  if (is_sandboxed) blocks_placement = (Placement){true, at_start, at_end, fill_byte};
  Py_RETURN_NONE;
}

FUNCTION(sandbox_unbox) {
  Address values;
  Py_ssize_t index;
  PARSE("Kn", &values, &index);
  void *to_python = patch_symbol("libtorch_python.so", "_ZN5torch3jit10toPyObjectEN3c106IValueE");
  /* It takes its argument by value, and so may empty the original: only a copy of the process can afford that. */
  if (!to_python || !is_sandboxed) return PyErr_Format(PyExc_RuntimeError, "cannot unbox an operator's arguments");
  PyObject *object = NULL;
  abi_call_returning(&object, (Value *)values + index, to_python);
  return object;
}

static void call_function(void *function) { PyObject_CallNoArgs(function); }

FUNCTION(sandbox_find_store) {
  Address byte;
  PyObject *function;
  PARSE("KO", &byte, &function);
  Store store = store_find_ahead((char *)byte, call_function, function);
  PyObject *places = PyList_New(0);
  for (int i = 0; places && i < store.count; i++) {
    CodePlace place = code_find(store.frames[i]);
    if (!place.library) break;
    PyObject *item =
        Py_BuildValue("NKz", PyUnicode_DecodeFSDefault(place.library), (Address)place.offset, place.symbol);
    if (!item || PyList_Append(places, item)) Py_CLEAR(places);
    Py_XDECREF(item);
  }
  return places;
}

PyMethodDef sandbox_functions[] = {
    ENTRY(sandbox_fork),
    ENTRY(sandbox_collect),
    ENTRY(pause_alarm),
    ENTRY(sampled_call),
    ENTRY(sample_again),
    ENTRY(sandbox_place),
    ENTRY(sandbox_refill),
    ENTRY(sandbox_allocate),
    ENTRY(sandbox_unbox),
    ENTRY(sandbox_find_store),
    {0},
};
