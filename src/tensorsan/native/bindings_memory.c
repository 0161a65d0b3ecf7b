/* Looking at memory. */
#include "bindings.h"

#include "allocators.h"
#include "collect.h"
#include "poison.h"

FUNCTION(arguments_in) {
  PyObject *object;
  PARSE("O", &object);
  Arguments *arguments = thread_current() ? calloc(1, sizeof *arguments) : NULL;
  if (!arguments) return PyErr_NoMemory();
  collect(thread_current(), arguments, object, 0);
  PyObject *list = arguments_as_python(arguments);
  free(arguments);
  return list;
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
  close(ends[0]), close(ends[1]);
  return readable ? PyBytes_FromStringAndSize(bytes, size) : Py_NewRef(Py_None);
}

FUNCTION(memory) {
  Address address;
  Py_ssize_t size;
  PARSE("Kn", &address, &size);
  return PyMemoryView_FromMemory((char *)address, size, PyBUF_WRITE);
}

FUNCTION(block_at) {
  Address address;
  PARSE("K", &address);
  Block *block = arena_find_live((void *)address);
  if (!block) Py_RETURN_NONE;
  return Py_BuildValue("IKN", block->generation, (Address)(uintptr_t)block->body.end,
                       PyBool_FromLong(poison_remains(block)));
}

FUNCTION(count_unwritten) {
  PyObject *tensor;
  PARSE("O", &tensor);
  View view;
  Block *block =
      tensor_read(tensor_of(tensor), &view) == TENSOR_PLAIN && view_fits(&view) ? arena_find_live(view.base) : NULL;
  return PyLong_FromSize_t(block ? poison_count(block, &view) : 0);
}

FUNCTION(first_outside) {
  Address data;
  PyObject *sizes, *strides;
  unsigned itemsize;
  long long low, high;
  PARSE("KIO!O!LL", &data, &itemsize, &PyTuple_Type, &sizes, &PyTuple_Type, &strides, &low, &high);
  View view = {.data = (char *)data, .dtype = &(DType){.itemsize = itemsize}};
  for (; view.ndim < LESSER(LESSER(PyTuple_GET_SIZE(sizes), PyTuple_GET_SIZE(strides)), MAX_DIMS); view.ndim++) {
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
    ENTRY(arguments_in),
    ENTRY(peek),
    ENTRY(memory),
    ENTRY(block_at),
    ENTRY(count_unwritten),
    ENTRY(first_outside),
    ENTRY(set_numpy_huge_pages),
    {0},
};
