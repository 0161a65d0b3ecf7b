/* Putting hooks around functions. */
#include <Python.h>

#include "call/walk.h"
#include "context/callback.h"
#include "intercept/descriptors.h"
#include "intercept/frees.h"
#include "intercept/loads.h"
#include "intercept/memory/mappings.h"
#include "intercept/numbers.h"
#include "intercept/numpy.h"
#include "intercept/routes.h"
#include "intercept/tensor_methods.h"
#include "log/verdict.h"
#include "module/bindings.h"

static const Hook hooks[] = {
    {.run = route_extension, .route = {true, ROUTE_EXTENSION}},
    {.run = route_ctypes, .route = {true, ROUTE_CTYPES}},
    {.run = route_cffi, .route = {true, ROUTE_CFFI}},
    {.run = route_numba, .route = {true, ROUTE_NUMBA}},
    {.run = route_interpreter, .route = {true, ROUTE_INTERPRETER}},
    {"script_method", .run = route_script_method},
    {"generated", .run = route_generated},
    {"generated_with_masks", .run = route_generated_with_masks},

    {"data_ptr", hook_data_ptr, .escape = ESCAPE_ADDRESS},
    {"storage_address", hook_storage_address, .escape = ESCAPE_ADDRESS},
    {"array_address", hook_array_address, .escape = ESCAPE_ADDRESS},
    {"to_numpy", hook_to_numpy, .escape = ESCAPE_NUMPY},
    {"to_dlpack", .run = hook_to_dlpack},
    {"borrow", .run = hook_borrow},
    {"storage_move", .run = hook_storage_move},
    {"unmap", hook_unmap, .only_looks = true},
    {"row_major", hook_row_major, .only_looks = true},

    {"tensor_read", hook_tensor_read, .only_looks = true},
    {"tensor_data", hook_tensor_data, .only_looks = true},
    {"tensor_storage", hook_tensor_storage, .only_looks = true},
    {"to_list", hook_to_list, .only_looks = true},
    {"print", .run = hook_print},
    {"backward", .run = hook_backward},
    {"number_test", hook_number_test, .only_looks = true},
    {"exit", hook_exit, .only_looks = true},

    {"ufunc", hook_ufunc, .only_looks = true},
    {"array_write", hook_array_write, .only_looks = true},
    {"array_copy", hook_array_copy, .only_looks = true},
    {"array_empty", hook_array_empty, .only_looks = true},
};

static const Hook *find_hook(const char *name) {
  for (size_t i = 0; i < COUNT(hooks); i++)
    if (!strcmp(hooks[i].route.is_set ? Route_names[hooks[i].route.value] : hooks[i].name, name)) return &hooks[i];
  PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
  return NULL;
}

FUNCTION(wrap) {
  PyObject *target;
  const char *hook, *name;
  PARSE("Oss", &target, &hook, &name);
  const Hook *found = find_hook(hook);
  return found ? PyBool_FromLong(wrap_object(target, found, name)) : NULL;
}

FUNCTION(wrap_slot) {
  PyTypeObject *type;
  const char *slot, *hook, *name;
  PARSE("O!sss", &PyType_Type, &type, &slot, &hook, &name);
  const Hook *found = find_hook(hook);
  if (!found) return NULL;
  if (!strcmp(slot, "__new__")) return PyBool_FromLong(wrap_new(type, found, name));
  return PyBool_FromLong(wrap_slot(type, strcmp(slot, "__call__") ? STYLE_SET_ITEM : STYLE_CALL, found, name));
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

/* `parts` is (function, before), and what `before` returns is called afterwards, unless it is None. */
static PyObject *run_around(PyObject *parts, PyObject *args, PyObject *kwargs) {
  PyObject *after = callback_to(PyTuple_GET_ITEM(parts, 1), "(O)", args);
  PyObject *result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), args, kwargs);
  if (after && after != Py_None)
    Py_XDECREF(callback_to(after, "ON", result ? result : Py_None, PyBool_FromLong(!result)));
  Py_XDECREF(after);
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
STAND_IN(call_around, run_around)

FUNCTION(as_method) {
  PyObject *function;
  PARSE("O", &function);
  return PyInstanceMethod_New(function);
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

FUNCTION(inspect) {
  PyObject *handler, *value;
  PARSE("OO", &handler, &value);
  Thread *thread = thread_current();
  if (!thread || thread->muted) Py_RETURN_NONE;
  thread->muted++;
  Py_XDECREF(callback_to(handler, "ON", value, PyBool_FromLong(threads_busy(thread))));
  thread->muted--;
  if (thread->pending && !thread->depth) verdict_settle_soon(thread); /* At exit, no later call would. */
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

FUNCTION(know_mapping) {
  PyObject *sample;
  PARSE("O", &sample);
  return PyBool_FromLong(mappings_watch_python(sample));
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
    ENTRY(wrap),
    ENTRY(wrap_slot),
    ENTRY(call_before),
    ENTRY(call_after),
    ENTRY(around_load),
    ENTRY(notice_libraries),
    ENTRY(gpus),
    ENTRY(inspect),
    ENTRY(know_array),
    ENTRY(know_ctypes),
    ENTRY(know_cffi),
    ENTRY(know_frame_hook_switch),
    ENTRY(note_keeper),
    ENTRY(call_around),
    ENTRY(as_method),
    ENTRY(know_mapping),
    {0},
};
