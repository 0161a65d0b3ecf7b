#include <Python.h>

#include "intercept/array_writes.h"

#include "call/walk.h"
#include "detect/lost_write.h"
#include "detect/mutation/saved.h"
#include "intercept/numpy_flow.h"

static void recheck_array(PyObject *object, const char *writer) {
  View view;
  if (object && PyTuple_Check(object))
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++) recheck_array(PyTuple_GET_ITEM(object, i), writer);
  Block *block = object && walk_array_view(object, &view) ? arena_find_live(view.base) : NULL;
  if (block && block->reach.shared_with_numpy) saved_recheck(&view, site_current(), writer);
}

/* Anything in NumPy that may write to an array it is given. */
PyObject *hook_array_write(Invocation *invocation) {
  if (invocation->thread->depth) foreign_note_callback(invocation->thread, frame_current());
  PyObject *result = numpy_flow_call(invocation, invocation->wrapper->hook->run == hook_ufunc);
  bool is_assignment = invocation->wrapper->style == STYLE_SET_ITEM;
  if (PyErr_Occurred() || (!result && !is_assignment)) return result;
  View view;
  bool writes_self = invocation->self && (is_assignment || result == Py_None);
  Block *block = writes_self && walk_array_view(invocation->self, &view) ? arena_find_live(view.base) : NULL;
  if (block) lost_write_note_array_write(invocation->thread, block, invocation_name(invocation));
  if (!saved_shared_with_numpy) return result;
  const char *name = invocation_name(invocation);
  recheck_array(invocation->self, name);
  /* A function that returns an array returns what it wrote to. The others may write to any argument. */
  bool returns_output = !is_assignment && (PyTuple_Check(result) || walk_array_view(result, &view));
  if (returns_output) recheck_array(result, name);
  for (Py_ssize_t i = 0; !returns_output && invocation->wrapper->hook->run != hook_ufunc && i < invocation->count; i++)
    recheck_array(invocation->items[i], name);
  return result;
}

/* A ufunc or its `reduce`. */
PyObject *hook_ufunc(Invocation *invocation) {
  return invocation->wrapper->style == STYLE_VECTORCALL ? hook_array_write(invocation)
                                                        : numpy_flow_call(invocation, true);
}
