/* Putting hooks around functions. */
#include "bindings.h"

#include "callback.h"
#include "collect.h"
#include "exposure.h"
#include "device.h"
#include "heap.h"
#include "loads.h"
#include "numpy_flow.h"
#include "readouts.h"
#include "routes.h"

static Hook hook_named(const char *name) {
  static const struct {
    const char *name;
    Hook hook;
  } hooks[] = {
      {"extension", route_extension},
      {"script_method", route_script_method},
      {"backward", hook_backward_roots},
      {"print", hook_print},
      {"array_copy", hook_array_copy},
      {"ctypes", route_ctypes},
      {"cffi", route_cffi},
      {"numba", route_numba},
      {"interpreted", route_interpreted},
      {"generated", route_generated},
      {"data_ptr", hook_data_ptr},
      {"to_numpy", hook_to_numpy},
      {"to_dlpack", hook_to_dlpack},
      {"tensor_read", hook_tensor_read},
      {"to_list", hook_to_list},
      {"ufunc", hook_ufunc},
      {"borrow", hook_borrow},
      {"storage_address", hook_storage_address},
      {"storage_move", hook_storage_move},
      {"array_address", hook_array_address},
      {"array_empty", hook_array_empty},
      {"array_write", hook_array_write},
  };
  for (size_t i = 0; i < COUNT(hooks); i++)
    if (!strcmp(hooks[i].name, name)) return hooks[i].hook;
  PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
  return NULL;
}

FUNCTION(wrap) {
  PyObject *target;
  const char *hook, *name;
  PARSE("Oss", &target, &hook, &name);
  return hook_named(hook) ? PyBool_FromLong(wrap_object(target, hook_named(hook), name)) : NULL;
}

FUNCTION(wrap_slot) {
  PyTypeObject *type;
  const char *slot, *hook, *name;
  PARSE("O!sss", &PyType_Type, &type, &slot, &hook, &name);
  CallStyle style = strcmp(slot, "__call__") ? STYLE_SET_ITEM : STYLE_CALL;
  return hook_named(hook) ? PyBool_FromLong(wrap_slot(type, style, hook_named(hook), name)) : NULL;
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
  const char *when;
  PARSE("s", &when);
  loads_notice(when);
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
  if (!strcmp(name, "cffi_owner")) heap_watch_cffi((PyTypeObject *)object);
  if (!strcmp(name, "holder")) collect_mark_holder((PyTypeObject *)object);
  Py_RETURN_NONE;
}

PyMethodDef hook_functions[] = {
    ENTRY(wrap), ENTRY(wrap_slot),       ENTRY(around), ENTRY(around_load), ENTRY(notice_libraries),
    ENTRY(gpus), ENTRY(ignore_function), ENTRY(know),   ENTRY(inspect),     {0},
};
