/* Taking hold of torch and NumPy. */
#include <Python.h>

#include "call/device.h"
#include "call/operators.h"
#include "detect/borrowed.h"
#include "detect/mutation/step.h"
#include "intercept/allocators.h"
#include "intercept/autograd.h"
#include "intercept/direct/direct.h"
#include "intercept/frees.h"
#include "intercept/observer.h"
#include "module/bindings.h"
#include "pipeline/device_calls.h"

FUNCTION(take_torch_allocator) {
  frees_watch_extensions();
  return PyBool_FromLong(allocators_take_torch());
}

FUNCTION(take_numpy_allocator) {
  PyObject *table;
  PARSE("O!", &PyCapsule_Type, &table);
  return PyBool_FromLong(allocators_take_numpy(table));
}

static bool read_field(PyObject *fields, const char *name, uint64_t *field) {
  PyObject *value = PyMapping_GetItemString(fields, name);
  if (value) *field = PyLong_AsUnsignedLongLong(value);
  Py_XDECREF(value);
  return !PyErr_Occurred();
}

#define READ_FIELD(name) \
  if (!read_field(fields, #name, &torch_layout.name)) return NULL;

FUNCTION(set_record_layout) {
  PyObject *fields;
  PARSE("O!", &PyDict_Type, &fields);
  RECORD_LAYOUT(READ_FIELD)
  Py_RETURN_NONE;
}

FUNCTION(set_tensor_layout) {
  PyObject *type, *fields, *dtypes;
  PARSE("O!O!O!", &PyType_Type, &type, &PyDict_Type, &fields, &PyList_Type, &dtypes);
  TENSOR_LAYOUT(READ_FIELD)
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(dtypes); i++) {
    const char *name;
    unsigned index, itemsize;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(dtypes, i), "IsI", &index, &name, &itemsize)) return NULL;
    if (index < COUNT(torch_layout.dtypes)) torch_layout.dtypes[index] = dtype_named(name, itemsize);
  }
  if (!tensors_bind()) return PyErr_Format(PyExc_LookupError, "the dispatcher's state");
  torch_layout.tensor_type = Py_NewRef(type);
  Py_RETURN_NONE;
}

FUNCTION(observe) {
  int mode;
  PARSE("i", &mode);
  return PyBool_FromLong(observer_set_mode((ObserverMode)mode));
}

FUNCTION(direct_operators) {
  PyObject *found = PyDict_New();
  const Operator *op;
  bool has_passed, has_failed;
  for (size_t i = 0; found && (op = direct_operator(i, &has_passed, &has_failed)); i++) {
    PyObject *name = PyUnicode_FromFormat("%s.%s", op->name, op->overload);
    if (!name || PyDict_SetItem(found, name, has_failed ? Py_False : has_passed ? Py_True : Py_None)) Py_CLEAR(found);
    Py_XDECREF(name);
  }
  return found;
}

FUNCTION(watch_saved_tensors) { return PyBool_FromLong(autograd_watch()); }

FUNCTION(hash_step_writes) { return PyLong_FromUnsignedLongLong(step_hash_writes()); }

FUNCTION(note_lender) {
  Address storage;
  PyObject *owner;
  PARSE("KO", &storage, &owner);
  /* A memoryview keeps its memory in place. Once it is released, it cannot tell whether the memory is still there. */
  bool is_followed = owner != Py_None && !PyMemoryView_Check(owner);
  borrowed_note_buffer((void *)storage, is_followed ? owner : NULL, site_current());
  Py_RETURN_NONE;
}

FUNCTION(device_core) { return device_core_capsule(); }

FUNCTION(attach_device) {
  PyObject *capsule;
  Address required, allowed, offset;
  PARSE("OKKK", &capsule, &required, &allowed, &offset);
  backend = PyCapsule_GetPointer(capsule, "tensorsan.DeviceBackend");
  if (!backend) return NULL;
  torch_layout.tensor_device = offset;
  torch_layout.device_keys_allowed = allowed;
  torch_layout.device_keys_required = required;
  Py_RETURN_NONE;
}

PyMethodDef torch_functions[] = {
    ENTRY(take_torch_allocator),
    ENTRY(take_numpy_allocator),
    ENTRY(set_tensor_layout),
    ENTRY(set_record_layout),
    ENTRY(observe),
    ENTRY(direct_operators),
    ENTRY(watch_saved_tensors),
    ENTRY(hash_step_writes),
    ENTRY(note_lender),
    ENTRY(device_core),
    ENTRY(attach_device),
    {0},
};
