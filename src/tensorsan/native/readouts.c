#include "readouts.h"

#include "causes.h"
#include "collect.h"
#include "device_flow.h"
#include "harm.h"
#include "numpy_flow.h"
#include "routes.h"
#include "shadow.h"

#define PRINTED_ELEMENTS 1000 /* Of more, torch and NumPy show only the edges. */
#define PRINTED_ITEMS 100000
#define PRINTED_DEPTH 4

/* The last bad floats that became part of a list. Their payload tells if the program goes on to print them. */
static struct {
  Mark mark;
  View view;
} listed;

void readout_list(Thread *thread, Block *block, const View *view) {
  bool is_marked = block && (block->life.poisoned_as || block->life.shadow);
  if ((!is_marked && !(dtype_has_nans(view->dtype) && nans_in(view))) || harm_is_under(FILE_FORMATS)) return;
  harm_check(thread, HARM_EXPORTED, block, view);
  if (!is_marked || !poison_is_nan(block, view) || !poison_is_in(block, view)) return;
  listed.mark = mark_computed(thread, block->life.poison.mark, block, view);
  listed.view = *view;
}

void readout_array(Thread *thread, Block *block, const View *view) {
  if (block->life.shadow || (block->life.poisoned_as && block->life.poison.mark.cause)) {
    Bad bad = poison_examine(block, view, true);
    free(bad.flags.base);
    /* NaNs can be followed further, and an array over unwritten memory is there to be filled. */
    if (bad.mark.cause && (bad.extent == EXTENT_ALL || !bad.has_pattern))
      harm_judge(thread, HARM_EXPORTED, bad.mark, bad.extent, block, view);
  }
  shadow_drop(block);
  poison_quieten(block, view);
}

void readout_storage(Thread *thread, Block *block, const View *view) {
  if ((block->life.poisoned_as || block->life.shadow) && harm_is_under(FILE_SAVES))
    harm_check(thread, HARM_SAVED, block, view);
}

void readout_move(Block *block) {
  const DType *dtype = block ? block->life.poisoned_as : NULL;
  if (!dtype) return;
  View whole = view_of_elements(block->data, block->size, dtype);
  poison_quieten(block, &whole);
}

static bool read_tensor(PyObject *object, View *view) {
  if (tensor_read(tensor_of(object), view) != TENSOR_PLAIN || !view_fits(view)) return false;
  /* Memory outside the arena may have been freed, which is for another check to say. */
  const Block *block = arena_find_live(view->base);
  return block && view_span(view).end <= block->data + block->size;
}

static void check_printed(Thread *thread, PyObject *object, int depth, int *budget) {
  View view;
  if (--*budget < 0) return;
  if (nan_is_own(numpy_flow_number(object))) {
    if (!listed.view.dtype) listed.view = view_of_bytes(NULL, 0);
    harm_judge(thread, HARM_PRINTED, mark_computed(thread, listed.mark, NULL, &listed.view), EXTENT_ALL, NULL, NULL);
    *budget = 0;
  } else if (read_tensor(object, &view) || (collect_array_view(object, &view) && arena_find_live(view.base))) {
    if (view_numel(&view) <= PRINTED_ELEMENTS) harm_check(thread, HARM_PRINTED, arena_find_live(view.base), &view);
  } else if (depth < PRINTED_DEPTH && (PyList_CheckExact(object) || PyTuple_CheckExact(object))) {
    for (Py_ssize_t i = 0; *budget > 0 && i < PySequence_Fast_GET_SIZE(object); i++)
      check_printed(thread, PySequence_Fast_GET_ITEM(object, i), depth + 1, budget);
  } else if (depth < PRINTED_DEPTH && PyDict_CheckExact(object)) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; *budget > 0 && PyDict_Next(object, &at, &key, &value);)
      check_printed(thread, value, depth + 1, budget);
  }
}

PyObject *hook_print(Invocation *invocation) {
  int budget = settings.light ? 0 : PRINTED_ITEMS;
  for (Py_ssize_t i = 0; i < invocation->positional; i++)
    check_printed(invocation->thread, invocation->items[i], 0, &budget);
  return invoke(invocation);
}

PyObject *hook_backward_roots(Invocation *invocation) {
  PyObject *roots = invocation->positional && !settings.light ? invocation->items[0] : NULL;
  View view;
  for (Py_ssize_t i = 0; roots && PyTuple_Check(roots) && i < PyTuple_GET_SIZE(roots); i++) {
    device_flow_check(invocation->thread, HARM_BACKWARD, tensor_of(PyTuple_GET_ITEM(roots, i)));
    if (read_tensor(PyTuple_GET_ITEM(roots, i), &view))
      harm_check(invocation->thread, HARM_BACKWARD, arena_find_live(view.base), &view);
  }
  return hook_backward(invocation);
}
