#include <Python.h>

#include "intercept/descriptors.h"

#include "base/process.h"
#include "call/addresses.h"
#include "log/verdict.h"
#include "memory/arena.h"

static bool has_shape(const View *view, PyObject *shape) {
  if (!PyList_Check(shape) || PyList_GET_SIZE(shape) != view->ndim) return false;
  for (int d = 0; d < view->ndim; d++)
    if (PyLong_AsLongLong(PyList_GET_ITEM(shape, d)) != view->sizes[d]) return false;
  return true;
}

/* Whether its bytes in memory order are its elements in row-major order all the same, as for a symmetric matrix. */
static bool reads_as_row_major(const View *view) {
  size_t itemsize = view->dtype->itemsize;
  int64_t count = view_numel(view);
  if (!view_is_solid(view) || view_span(view).start != view->data ||
      span_bytes(view_span(view)) != (size_t)count * itemsize)
    return false;
  for (int64_t i = 0; i < count; i++) {
    const char *element = view->data;
    for (int64_t d = view->ndim - 1, rest = i; d >= 0; rest /= view->sizes[d--])
      element += rest % view->sizes[d] * view->strides[d];
    if (memcmp(element, view->data + (size_t)i * itemsize, itemsize)) return false;
  }
  return true;
}

static const View *find_view(Invocation *invocation, char *address) {
  PyObject *number = invocation->keywords ? PyDict_GetItemString(invocation->keywords, "data_ptr") : NULL;
  for (Py_ssize_t i = 0; !number && i < invocation->count; i++)
    if (PyLong_CheckExact(invocation->items[i]) && PyLong_AsVoidPtr(invocation->items[i]) == address)
      number = invocation->items[i];
  return address_find_meant(invocation->thread, address, number);
}

PyObject *hook_row_major(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  if (!result || options.light) return result;
  PyObject *number = PyObject_GetAttrString(result, "data_ptr");
  const View *view = number ? find_view(invocation, PyLong_AsVoidPtr(number)) : NULL;
  PyObject *shape = view && !view_is_contiguous(view) ? PyObject_GetAttrString(result, "shape") : NULL;
  bool is_wrong = shape && has_shape(view, shape) && !reads_as_row_major(view);
  Py_XDECREF(number);
  Py_XDECREF(shape);
  PyErr_Clear();
  if (is_wrong && push_quiet(invocation)) {
    REPORT(RowMajorDescriptorEvent, .block = block_record(arena_find_live(view->data)), .view = view);
    pop_quiet(invocation);
  }
  return result;
}
