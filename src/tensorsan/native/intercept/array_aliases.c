#include <Python.h>

#include "intercept/array_aliases.h"

#include "base/process.h"
#include "call/walk.h"
#include "detect/snapshots/rules.h"
#include "detect/snapshots/snapshots.h"
#include "memory/arena.h"

static bool operand_of_array(PyObject *object, Operand *operand) {
  *operand = (Operand){.device = DEVICE_HOST, .form = FORM_ARRAY};
  Block *block = walk_array_block(object, &operand->view);
  operand->block = block_ref(block);
  return block;
}

/* `stack` and its like give each entry a `newaxis`, which has no stride, before they join them. */
static void drop_new_axes(View *view) {
  int kept = 0;
  for (int d = 0; d < view->ndim; d++) {
    if (view->sizes[d] == 1 && !view->strides[d]) continue;
    view->sizes[kept] = view->sizes[d];
    view->strides[kept++] = view->strides[d];
  }
  view->ndim = kept;
}

void aliases_check_list(const Invocation *invocation) {
  PyObject *list = invocation->positional ? invocation->items[0] : NULL;
  if (!list || is_sandboxed || !(PyList_CheckExact(list) || PyTuple_CheckExact(list))) return;
  Py_ssize_t count = PySequence_Fast_GET_SIZE(list);
  Operand sample;
  if (count < 2 || !operand_of_array(PySequence_Fast_GET_ITEM(list, count - 1 - (count > 2)), &sample)) return;
  if (!sample.block.block->reach.shared_with_numpy || !write_exists(sample.view.base)) return;
  Operand *items = malloc((size_t)count * sizeof *items);
  int found = 0;
  for (Py_ssize_t i = 0; items && i < count; i++)
    found += operand_of_array(PySequence_Fast_GET_ITEM(list, i), items + found);
  const Site *caller = site_at(frame_current());
  for (int i = 0; caller && caller->owner != OWNER_USER && i < found; i++) drop_new_axes(&items[i].view);
  if (found) list_check_joined(items, found);
  free(items);
}

static bool is_everything(PyObject *key) {
  const PySliceObject *slice = (const PySliceObject *)key;
  return key == Py_Ellipsis ||
         (PySlice_Check(key) && slice->start == Py_None && slice->stop == Py_None && slice->step == Py_None);
}

/* These change nothing when they are applied a second time. */
static bool is_idempotent(const char *name) {
  static const char *const names[] = {"clip", "maximum", "minimum", "fmax", "fmin", "abs", "rint", "floor", "ceil"};
  for (size_t i = 0; i < COUNT(names); i++)
    if (strstr(name, names[i]) && !strstr(name, "divide")) return true;
  return false;
}

static void note_assignment(const Invocation *invocation) {
  Operand array, value;
  PyObject *assigned = invocation->registers[2];
  if (!assigned || !operand_of_array(invocation->self, &array)) return;
  /* `a[i] += 1` ends by assigning the part to itself. */
  if (operand_of_array(assigned, &value) && value.block.block == array.block.block) return;
  if (is_everything(invocation->registers[1]))
    snapshots_note_array_write(invocation->thread, &array, false, invocation_name(invocation));
  else
    snapshots_note_array_patch(&array.view);
}

void aliases_note_write(const Invocation *invocation, PyObject *result) {
  const char *name = invocation_name(invocation);
  bool is_given = false;
  if (is_sandboxed) return;
  if (invocation->wrapper->style == STYLE_SET_ITEM) return note_assignment(invocation);
  if (invocation->wrapper->style != STYLE_VECTORCALL) return;
  /* A ufunc that works in place returns its last argument. */
  for (Py_ssize_t i = 1; i < invocation->count; i++) is_given |= invocation->items[i] == result;
  Operand array;
  if (is_given && !is_idempotent(name) && operand_of_array(result, &array))
    snapshots_note_array_write(invocation->thread, &array, invocation->items[0] == result, name);
}
