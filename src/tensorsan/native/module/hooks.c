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

/* `parts` is (function, name of the handler before, name of the handler after). */
static PyObject *call_around(PyObject *parts, PyObject *args, PyObject *kwargs) {
  PyObject *before = PyTuple_GET_ITEM(parts, 1), *after = PyTuple_GET_ITEM(parts, 2);
  if (before != Py_None) Py_XDECREF(callback(PyUnicode_AsUTF8(before), "(O)", args));
  PyObject *result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), args, kwargs);
  if (result && after != Py_None) Py_XDECREF(callback(PyUnicode_AsUTF8(after), "OO", args, result));
  return result;
}

FUNCTION(around) {
  static PyMethodDef definition = {"watched", (PyCFunction)(void (*)(void))call_around, METH_VARARGS | METH_KEYWORDS,
                                   NULL};
  PyObject *function, *before, *after;
  PARSE("OOO", &function, &before, &after);
  return PyCFunction_New(&definition, args);
}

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

FUNCTION(ignore_function) {
  Address function;
  PARSE("K", &function);
  routes_ignore((void *)function);
  Py_RETURN_NONE;
}

FUNCTION(inspect) {
  const char *handler;
  PyObject *value;
  PARSE("sO", &handler, &value);
  Thread *thread = thread_current();
  if (!thread || thread->muted) Py_RETURN_NONE;
  thread->muted++;
  Py_XDECREF(callback(handler, "ON", value, PyBool_FromLong(threads_busy(thread))));
  thread->muted--;
  Py_RETURN_NONE;
}

FUNCTION(know) {
  const char *name;
  PyObject *object;
  PARSE("sO", &name, &object);
  if (!strcmp(name, "frame_hook_switch")) callback_set_frame_hook_switch(object);
  if (!strcmp(name, "cffi_buffer")) known_types.cffi_buffer = Py_NewRef(object);
  if (!PyType_Check(object)) Py_RETURN_NONE;
  if (!strcmp(name, "array")) known_types.array = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "ctypes_data")) known_types.ctypes_data = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "cffi_data")) known_types.cffi_data = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "cffi_owner")) frees_watch_cffi((PyTypeObject *)object);
  if (!strcmp(name, "holder")) walk_mark_keeper((PyTypeObject *)object);
  Py_RETURN_NONE;
}

PyMethodDef hook_functions[] = {
    ENTRY(wrap), ENTRY(wrap_slot),       ENTRY(around), ENTRY(around_load), ENTRY(notice_libraries),
    ENTRY(gpus), ENTRY(ignore_function), ENTRY(know),   ENTRY(inspect),     {0},
};
