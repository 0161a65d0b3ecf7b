/* Putting hooks around functions. */
#include <Python.h>

#include "call/walk.h"
#include "context/callback.h"
#include "intercept/frees.h"
#include "intercept/hooks.h"
#include "intercept/loads.h"
#include "intercept/routes.h"
#include "module/bindings.h"

static const Hook *find_hook(const char *name) {
  if (!hook_named(name)) PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
  return hook_named(name);
}

FUNCTION(wrap) {
  PyObject *target;
  const char *hook, *name;
  PARSE("Oss", &target, &hook, &name);
  return find_hook(hook) ? PyBool_FromLong(wrap_object(target, hook_named(hook), name)) : NULL;
}

FUNCTION(wrap_slot) {
  PyTypeObject *type;
  const char *slot, *hook, *name;
  PARSE("O!sss", &PyType_Type, &type, &slot, &hook, &name);
  CallStyle style = strcmp(slot, "__call__") ? STYLE_SET_ITEM : STYLE_CALL;
  return find_hook(hook) ? PyBool_FromLong(wrap_slot(type, style, hook_named(hook), name)) : NULL;
}

/* `parts` is (function, handler). */
static PyObject *run_before(PyObject *parts, PyObject *args, PyObject *kwargs) {
  Py_XDECREF(callback_to(PyTuple_GET_ITEM(parts, 1), "(O)", args));
  return PyObject_Call(PyTuple_GET_ITEM(parts, 0), args, kwargs);
}

static PyObject *run_after(PyObject *parts, PyObject *args, PyObject *kwargs) {
  PyObject *result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), args, kwargs);
  if (result) Py_XDECREF(callback_to(PyTuple_GET_ITEM(parts, 1), "OO", args, result));
  return result;
}

#define STAND_IN(name, run)                                                                                            \
  FUNCTION(name) {                                                                                                     \
    static PyMethodDef definition = {"watched", (PyCFunction)(void (*)(void))run, METH_VARARGS | METH_KEYWORDS, NULL}; \
    PyObject *function, *handler;                                                                                      \
    PARSE("OO", &function, &handler);                                                                                  \
    return PyCFunction_New(&definition, args);                                                                         \
  }

STAND_IN(call_before, run_before)
STAND_IN(call_after, run_after)

FUNCTION(around_load) {
  PyObject *function;
  PARSE("O", &function);
  return loads_around(function);
}

FUNCTION(notice_libraries) {
  int is_exit;
  PARSE("p", &is_exit);
  loads_notice(is_exit ? OCCASION_EXIT : OCCASION_START);
  Py_RETURN_NONE;
}

FUNCTION(gpus) { return loads_gpus(); }

FUNCTION(inspect) {
  PyObject *handler, *value;
  PARSE("OO", &handler, &value);
  Thread *thread = thread_current();
  if (!thread || thread->muted) Py_RETURN_NONE;
  thread->muted++;
  Py_XDECREF(callback_to(handler, "ON", value, PyBool_FromLong(threads_busy(thread))));
  thread->muted--;
  Py_RETURN_NONE;
}

FUNCTION(know_array) {
  PARSE("O!", &PyType_Type, &known_types.array);
  Py_INCREF(known_types.array);
  Py_RETURN_NONE;
}

FUNCTION(know_ctypes) {
  PyTypeObject *data;
  Address cast;
  PARSE("O!K", &PyType_Type, &data, &cast);
  known_types.ctypes_data = (PyTypeObject *)Py_NewRef(data);
  routes_ignore((void *)cast);
  Py_RETURN_NONE;
}

FUNCTION(know_cffi) {
  PyTypeObject *data, *owner;
  PyObject *buffer;
  PARSE("O!O!O", &PyType_Type, &data, &PyType_Type, &owner, &buffer);
  known_types.cffi_data = (PyTypeObject *)Py_NewRef(data);
  known_types.cffi_buffer = Py_NewRef(buffer);
  frees_watch_cffi(owner);
  Py_RETURN_NONE;
}

FUNCTION(know_frame_hook_switch) {
  PyObject *function;
  PARSE("O", &function);
  callback_set_frame_hook_switch(function);
  Py_RETURN_NONE;
}

FUNCTION(note_keeper) {
  PyTypeObject *type;
  PARSE("O!", &PyType_Type, &type);
  walk_mark_keeper(type);
  Py_RETURN_NONE;
}

PyMethodDef hook_functions[] = {
    ENTRY(wrap),        ENTRY(wrap_slot),
    ENTRY(call_before), ENTRY(call_after),
    ENTRY(around_load), ENTRY(notice_libraries),
    ENTRY(gpus),        ENTRY(inspect),
    ENTRY(know_array),  ENTRY(know_ctypes),
    ENTRY(know_cffi),   ENTRY(know_frame_hook_switch),
    ENTRY(note_keeper), {0},
};
