/* What Python asks and tells about the tensors that the program holds on to. */
#include <Python.h>

#include "base/process.h"
#include "call/as_python.h"
#include "call/device.h"
#include "call/operands.h"
#include "call/walk.h"
#include "context/forward.h"
#include "detect/growth.h"
#include "detect/snapshots/history.h"
#include "detect/snapshots/protected.h"
#include "detect/snapshots/snapshots.h"
#include "log/verdict.h"
#include "memory/arena.h"
#include "module/bindings.h"

static bool read_tensor(PyObject *object, Operand *operand) {
  const TensorImpl *tensor = tensor_of(object);
  return tensor && operand_of_tensor(operand, tensor, USE_READ) && operand->condition == OPERAND_SOUND &&
         view_numel(&operand->view);
}

FUNCTION(describe_tensor) {
  PyObject *object;
  PARSE("O", &object);
  Operand tensor;
  if (!read_tensor(object, &tensor)) Py_RETURN_NONE;
  const View *view = &tensor.view;
  size_t bytes = MIN((size_t)view_numel(view) * view->dtype->itemsize, span_bytes(view_span(view)));
  return Py_BuildValue("KKnKn", (Address)tensor.storage, (Address)view->base, (Py_ssize_t)view->storage_bytes,
                       (Address)view->data, (Py_ssize_t)bytes);
}

/* Unlike `operands_in`, it leaves no trace on the tensor. */
FUNCTION(operand_of) {
  PyObject *object;
  PARSE("O", &object);
  Operand operand = {.device = DEVICE_HOST};
  bool is_array = walk_array_view(object, &operand.view);
  if (!is_array && !read_tensor(object, &operand)) return PyList_New(0);
  operand.form = FORM_ADDRESS;
  operand.address = NULL;
  operand.word = NULL;
  operand.given_earlier = (Span){0};
  return operands_as_python(&(Operands){.items = &operand, .count = 1});
}

FUNCTION(check_read) {
  Address address;
  PARSE("K", &address);
  const Block *block = arena_find((char *)address);
  bool is_redzone = block && block->status == BLOCK_LIVE && span_holds(block->body, (char *)address) &&
                    !span_holds(block_span(block), (char *)address);
  if (is_redzone && !is_asleep) REPORT(StrayReadEvent, .block = block_record(block), .address = (char *)address);
  return PyBool_FromLong(is_redzone);
}

static PyObject *site_as_python(const Site *site) {
  if (!site) Py_RETURN_NONE;
  return Py_BuildValue("NN(iiii)", PyUnicode_DecodeFSDefault(site->file), PyUnicode_DecodeFSDefault(site->function),
                       site->line, site->column, site->end_line, site->end_column);
}

FUNCTION(sites_of_view) {
  PyObject *object;
  PARSE("O", &object);
  Operand tensor;
  if (!read_tensor(object, &tensor)) return Py_BuildValue("OOO", Py_None, Py_None, Py_None);
  const Site *taken = take_copy(&tensor).site;
  if (taken && taken->owner != OWNER_USER) taken = NULL;
  const Block *block = tensor.block.block;
  bool is_on_host = operand_is_on_host(&tensor);
  const Site *made = !is_on_host ? backend->made_at(tensor.view.base) : block ? block->allocation.made.site : NULL;
  return Py_BuildValue("NNN", site_as_python(taken), site_as_python(made),
                       is_on_host ? Py_NewRef(Py_None) : PyLong_FromLong(tensor.device));
}

FUNCTION(made_at) {
  Address address;
  PARSE("K", &address);
  const Block *block = arena_find_live((char *)address);
  return site_as_python(block ? block->allocation.made.site : NULL);
}

FUNCTION(forward_site) {
  Address sequence;
  PARSE("K", &sequence);
  return site_as_python(forward_site((int64_t)sequence));
}

FUNCTION(saved_storages) {
  size_t count;
  SavedStorage *saved = growth_list_saved(&count); /* A copy, since making an object may free a tensor. */
  PyObject *list = PyList_New(0);
  for (const SavedStorage *each = saved; list && each < saved + count; each++) {
    PyObject *item = Py_BuildValue("KKnN", (Address)each->node, (Address)each->base, (Py_ssize_t)each->bytes,
                                   site_as_python(each->site));
    if (!item || PyList_Append(list, item)) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  free(saved);
  return list;
}

FUNCTION(restart_growth) { return PyBool_FromLong(growth_restart()); }

FUNCTION(watch_nodes) {
  unsigned watch;
  long long first, last;
  PARSE("ILL", &watch, &first, &last);
  growth_watches[watch % MAX_WATCHES] = (NodeWatch){.first = first, .last = last};
  Py_RETURN_NONE;
}

FUNCTION(watched_nodes) {
  unsigned number;
  PARSE("I", &number);
  const NodeWatch *watch = &growth_watches[number % MAX_WATCHES];
  return Py_BuildValue("KN", (Address)watch->passes, PyBool_FromLong(watch->is_released));
}

FUNCTION(note_forward_hook) {
  snapshots_note_hook();
  Py_RETURN_NONE;
}

/* These three may wait for a GPU, or for a thread that does, and so let go of the GIL. */
FUNCTION(protect) {
  PyObject *object;
  PARSE("O", &object);
  Operand tensor;
  if (!read_tensor(object, &tensor)) return PyLong_FromLong(0);
  PyThreadState *state = PyEval_SaveThread();
  uint64_t number = protected_add(&tensor);
  PyEval_RestoreThread(state);
  return PyLong_FromUnsignedLongLong(number);
}

FUNCTION(release_protected) {
  Address number;
  int checks;
  PARSE("Kp", &number, &checks);
  PyThreadState *state = PyEval_SaveThread();
  protected_release(number, checks);
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

FUNCTION(check_protected) {
  PyThreadState *state = PyEval_SaveThread();
  protected_check_all();
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

PyMethodDef holding_functions[] = {
    ENTRY(describe_tensor),   ENTRY(sites_of_view),     ENTRY(forward_site),
    ENTRY(saved_storages),    ENTRY(restart_growth),    ENTRY(watch_nodes),
    ENTRY(watched_nodes),     ENTRY(note_forward_hook), ENTRY(protect),
    ENTRY(release_protected), ENTRY(check_protected),   ENTRY(operand_of),
    ENTRY(check_read),        ENTRY(made_at),           {0},
};
