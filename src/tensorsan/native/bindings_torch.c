/* Taking hold of torch and NumPy. */
#include "bindings.h"

#include "allocators.h"
#include "device.h"
#include "heap.h"
#include "observer.h"
#include "saved.h"
#include "step.h"

FUNCTION(take_torch_allocator) {
  heap_install();
  return PyBool_FromLong(allocators_take_torch());
}

FUNCTION(take_numpy_allocator) {
  PyObject *table;
  PARSE("O!", &PyCapsule_Type, &table);
  return PyBool_FromLong(allocators_take_numpy(table));
}

FUNCTION(set_torch_layout) {
  PyObject *type, *fields, *dtypes, *value;
  PARSE("O!O!O!", &PyType_Type, &type, &PyDict_Type, &fields, &PyList_Type, &dtypes);
#define READ(name) \
  if ((value = PyDict_GetItemString(fields, #name))) torch_layout.name = PyLong_AsUnsignedLongLong(value);
  TORCH_LAYOUT(READ)
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(dtypes); i++) {
    const char *name;
    unsigned index, itemsize;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(dtypes, i), "IsI", &index, &name, &itemsize)) return NULL;
    if (index < COUNT(torch_layout.dtypes)) torch_layout.dtypes[index] = dtype_named(name, itemsize);
  }
  if (PyErr_Occurred()) return NULL;
  if (!tensors_bind()) return PyErr_Format(PyExc_LookupError, "the dispatcher's state");
  torch_layout.tensor_type = (PyTypeObject *)Py_NewRef(type);
  Py_RETURN_NONE;
}

FUNCTION(observe) {
  int mode;
  PARSE("i", &mode);
  return PyBool_FromLong(observer_set_mode((ObserverMode)mode));
}

FUNCTION(watch_saved_tensors) { return PyBool_FromLong(saved_install()); }

FUNCTION(hash_step_writes) { return PyLong_FromUnsignedLongLong(step_hash_writes()); }

FUNCTION(note_lender) {
  Address storage;
  PyObject *owner;
  PARSE("KO", &storage, &owner);
  heap_note_lender((void *)storage, owner == Py_None ? NULL : owner, site_of_user(frame_current()));
  Py_RETURN_NONE;
}

FUNCTION(add_generated_path) {
  const char *path;
  PARSE("y", &path);
  sites_add_generated(path);
  Py_RETURN_NONE;
}

FUNCTION(sites_are_full) { return PyBool_FromLong(sites_are_full()); }

FUNCTION(device_core) { return device_core_capsule(); }

FUNCTION(attach_device) {
  PyObject *backend;
  Address required, allowed, offset;
  PARSE("OKKK", &backend, &required, &allowed, &offset);
  return device_attach(backend, required, allowed, offset) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef torch_functions[] = {
    ENTRY(take_torch_allocator), ENTRY(take_numpy_allocator), ENTRY(set_torch_layout), ENTRY(observe),
    ENTRY(watch_saved_tensors),  ENTRY(hash_step_writes),     ENTRY(note_lender),      ENTRY(add_generated_path),
    ENTRY(sites_are_full),       ENTRY(device_core),          ENTRY(attach_device),    {0},
};
