/* Looking at memory. */
#include <Python.h>

#include "call/as_python.h"
#include "call/walk.h"
#include "detect/uninitialized/fill.h"
#include "intercept/allocators.h"
#include "module/bindings.h"

FUNCTION(operands_in) {
  PyObject *object;
  PARSE("O", &object);
  static Operands operands; /* The GIL guards it. */
  Numbers numbers = {0};
  if (!thread_current()) return PyErr_NoMemory();
  operands.count = 0;
  walk_object(thread_current(), &operands, &numbers, object, 0);
  return operands_as_python(&operands);
}

FUNCTION(peek) {
  Address address;
  Py_ssize_t size;
  int ends[2];
  PARSE("Kn", &address, &size);
  /* The kernel reports a bad address where a plain read would fault. */
  char bytes[4096];
  if ((size_t)size > sizeof bytes || pipe(ends)) Py_RETURN_NONE;
  bool readable = write(ends[1], (void *)address, (size_t)size) == size && read(ends[0], bytes, (size_t)size) == size;
  close(ends[0]);
  close(ends[1]);
  return readable ? PyBytes_FromStringAndSize(bytes, size) : Py_NewRef(Py_None);
}

FUNCTION(memory) {
  Address address;
  Py_ssize_t size;
  PARSE("Kn", &address, &size);
  return PyMemoryView_FromMemory((char *)address, size, PyBUF_WRITE);
}

FUNCTION(block_at) {
  static PyStructSequence_Field fields[] = {
      {"id", NULL}, {"end", NULL}, {"may_be_uninitialized", NULL}, {"is_spoilt", NULL}, {0}};
  static PyStructSequence_Desc description = {"tensorsan.watch._core._Block", NULL, fields, COUNT(fields) - 1};
  static PyTypeObject *type;
  Address address;
  PARSE("K", &address);
  Block *block = arena_find_live((void *)address);
  if (!block) Py_RETURN_NONE;
  if (!type && !(type = PyStructSequence_NewType(&description))) return NULL;
  bool remains = uninit_remains(block);
  return PyObject_CallFunction((PyObject *)type, "((KKNN))", (Address)block->allocation.id,
                               (Address)(uintptr_t)block->body.end, PyBool_FromLong(remains),
                               PyBool_FromLong(remains && uninit_of(block)->mark.cause));
}

FUNCTION(count_uninitialized) {
  PyObject *tensor;
  PARSE("O", &tensor);
  View view;
  Block *block = tensor_read(tensor_of(tensor), &view) && view_fits(&view) ? arena_find_live(view.base) : NULL;
  return PyLong_FromSize_t(block ? uninit_count(block, &view) : 0);
}

FUNCTION(first_outside) {
  Address data;
  PyObject *sizes, *strides;
  unsigned itemsize;
  long long low, high;
  PARSE("KIO!O!LL", &data, &itemsize, &PyTuple_Type, &sizes, &PyTuple_Type, &strides, &low, &high);
  View view = {.data = (char *)data, .dtype = &(DType){.itemsize = itemsize}};
  for (; view.ndim < MIN(MIN(PyTuple_GET_SIZE(sizes), PyTuple_GET_SIZE(strides)), MAX_DIMS); view.ndim++) {
    view.sizes[view.ndim] = PyLong_AsLongLong(PyTuple_GET_ITEM(sizes, view.ndim));
    view.strides[view.ndim] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides, view.ndim));
  }
  return PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(view_first_outside(&view, low, high));
}

FUNCTION(set_numpy_huge_pages) {
  int for_empty, for_zeros;
  PARSE("pp", &for_empty, &for_zeros);
  allocators_set_huge_pages(for_empty, for_zeros);
  Py_RETURN_NONE;
}

PyMethodDef memory_functions[] = {
    ENTRY(operands_in),
    ENTRY(peek),
    ENTRY(memory),
    ENTRY(block_at),
    ENTRY(count_uninitialized),
    ENTRY(first_outside),
    ENTRY(set_numpy_huge_pages),
    {0},
};
