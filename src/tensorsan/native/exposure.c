#include "exposure.h"

#include "addresses.h"
#include "blocks.h"
#include "boundary.h"
#include "callback.h"
#include "collect.h"
#include "copies.h"
#include "device.h"
#include "heap.h"
#include "metadata.h"
#include "numpy_flow.h"
#include "readouts.h"
#include "saved.h"
#include "shadow.h"

static Block *expose_view(Invocation *invocation, const View *view, const Site *site) {
  Block *block = arena_find_live(view->base);
  if (!block) return NULL;
  shadow_drop(block);
  block_describe(block, view);
  block_expose(invocation->thread, block, site, invocation_name(invocation));
  return block;
}

/* Fills `view` and returns true for a plain tensor whose metadata is sound. */
static bool expose_tensor(Invocation *invocation, PyObject *object, PyObject *number, View *view, Block **block) {
  const TensorImpl *tensor = object ? tensor_of(object) : NULL;
  TensorKind kind = tensor_read(tensor, view);
  if (kind == TENSOR_OTHER) device_exposed(tensor, number, invocation_name(invocation));
  if (kind != TENSOR_PLAIN) return false;
  if (!view_fits(view)) { /* Asking for the address is legal. */
    invocation->thread->misfit = *view, invocation->thread->misfit_call = invocation->thread->foreign_calls + 1;
    return false;
  }
  *block = expose_view(invocation, view, site_of_user(frame_current()));
  return true;
}

PyObject *hook_data_ptr(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  if (!result || !PyLong_CheckExact(result)) return result;
  View view;
  Block *block;
  if (expose_tensor(invocation, invocation->self, result, &view, &block)) {
    address_note(invocation->thread, &view, result, block ? block->life.exposed : site_of_user(frame_current()));
    if (block && block->life.copy_state == COPY_WRITTEN) copy_read(block);
  } else if ((block = arena_find_live(PyLong_AsVoidPtr(result)))) {
    block_expose(invocation->thread, block, site_of_user(frame_current()), invocation_name(invocation));
  }
  return result;
}

static void share_with_numpy(Block *block, const View *view) {
  if (block->life.copy_state == COPY_WRITTEN) copy_read(block);
  block->life.shared_with_numpy = block->life.seen_by_torch = true;
  if (saved_seal(view)) saved_shared_with_numpy = true;
}

PyObject *hook_to_numpy(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  View view;
  const TensorImpl *tensor = tensor_of(invocation->self);
  if (result && !settings.light && tensor_read(tensor, &view) == TENSOR_PLAIN && !view_fits(&view) &&
      call_push(invocation->thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current())) {
    metadata_report(tensor_storage(tensor), &view, false, DEVICE_HOST);
    call_pop(invocation->thread);
  }
  Block *block = result && collect_array_view(result, &view) ? arena_find_live(view.base) : NULL;
  if (!block) return result;
  if (!settings.light) readout_array(invocation->thread, block, &view);
  share_with_numpy(expose_view(invocation, &view, site_of_user(frame_current())), &view);
  return result;
}

PyObject *hook_to_dlpack(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  View view;
  Block *block;
  if (result && invocation->count && expose_tensor(invocation, invocation->items[0], NULL, &view, &block) && block) {
    if (!settings.light) readout_array(invocation->thread, block, &view);
    share_with_numpy(block, &view);
  }
  return result;
}

PyObject *hook_tensor_read(Invocation *invocation) {
  View view;
  const TensorImpl *tensor = tensor_of(invocation->self);
  Block *block = tensor_read(tensor, &view) == TENSOR_PLAIN ? arena_find_live(view.base) : NULL;
  if (block) copy_read(block), block->life.last_read = tick();
  if (block && view_fits(&view)) readout_storage(invocation->thread, block, &view);
  return invoke(invocation);
}

PyObject *hook_to_list(Invocation *invocation) {
  Thread *thread = invocation->thread;
  const TensorImpl *tensor = tensor_of(invocation->self);
  View view;
  bool is_checked = !settings.light && tensor_read(tensor, &view) == TENSOR_PLAIN;
  Call *call =
      is_checked ? call_push(thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current()) : NULL;
  if (!call) return hook_tensor_read(invocation);
  Block *block = arena_find_live(view.base);
  if (!view_fits(&view))
    metadata_report_input(tensor, &view, false);
  else if (!block)
    heap_check(tensor, &view);
  else if (view_span(&view).end <= block->data + block->size)
    readout_list(thread, block, &view);
  PyObject *result = hook_tensor_read(invocation);
  if (call_reopen(thread, invocation)) metadata_end_call(call), call_pop(thread);
  return result;
}

/* from_numpy, frombuffer, from_dlpack and the like: the result may be a tensor over someone else's memory. */
PyObject *hook_borrow(Invocation *invocation) {
  PyObject *result = invoke(invocation), *lender = invocation->positional ? invocation->items[0] : NULL;
  View view;
  if (!result || !lender || tensor_of(lender) || tensor_read(tensor_of(result), &view) != TENSOR_PLAIN ||
      !view_fits(&view))
    return result;
  Block *block = arena_find_live(view.base);
  if (block && (block->life.from_numpy || block->life.exposed_by)) {
    block_describe(block, &view);
    /* An array keeps its block alive for the tensor. Only the bare memory that a buffer wraps can go. */
    if (!block->life.exposed_by && !(known_types.array && PyObject_TypeCheck(lender, known_types.array)))
      expose_view(invocation, &view, site_of_user(frame_current()));
    if (block->life.from_numpy) block->life.lent_at = site_of_user(frame_current());
    share_with_numpy(block, &view);
  } else if (!block && view.base && !settings.light) {
    heap_watch_python();
    heap_note_borrowed(view.base, site_of_user(frame_current()));
    invocation->thread->muted++;
    if (!PyBytes_Check(lender) && PyObject_CheckBuffer(lender))
      Py_XDECREF(callback("on_buffer_borrowed", "OO", result, lender));
    invocation->thread->muted--;
  }
  return result;
}

PyObject *hook_storage_address(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  Block *block = result && PyLong_CheckExact(result) ? arena_find_live(PyLong_AsVoidPtr(result)) : NULL;
  if (block) {
    View whole = view_of_bytes(block->data, block->size);
    shadow_drop(block);
    block_expose(invocation->thread, block, site_of_user(frame_current()), invocation_name(invocation));
    address_note(invocation->thread, &whole, result, block->life.exposed);
  } else if (result && PyLong_CheckExact(result)) {
    device_storage_exposed(PyLong_AsVoidPtr(result), invocation_name(invocation));
  }
  return result;
}

PyObject *hook_storage_move(Invocation *invocation) {
  Thread *thread = invocation->thread;
  Call *call = call_push(thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current());
  if (call && torch_layout.tensor_type) {
    const void *storage = FIELD_AT(void *, invocation->self, storage_object);
    metadata_note_resize(storage, call_site(call));
    readout_move(arena_find_live(*storage_data(storage)));
  }
  PyObject *result = invoke(invocation);
  if (call && call_reopen(thread, invocation)) call_pop(thread);
  return result;
}

PyObject *hook_array_address(Invocation *invocation) {
  View view;
  if (collect_array_view(invocation->self, &view)) {
    const Site *site = site_of_user(frame_current());
    /* NumPy's own Python code asks for addresses all the time, and keeps none. */
    if (site_at(frame_current()) && site_at(frame_current())->owner != OWNER_RUNTIME)
      expose_view(invocation, &view, site);
    address_note(invocation->thread, &view, NULL, site);
  }
  return invoke(invocation);
}

static void recheck_array(PyObject *object, const char *writer) {
  View view;
  if (object && PyTuple_Check(object))
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++) recheck_array(PyTuple_GET_ITEM(object, i), writer);
  Block *block = object && collect_array_view(object, &view) ? arena_find_live(view.base) : NULL;
  if (block && block->life.shared_with_numpy) saved_recheck(&view, site_of_user(frame_current()), writer);
}

static void note_write_to_copy(Invocation *invocation, PyObject *array) {
  View view;
  Block *block = collect_array_view(array, &view) ? arena_find_live(view.base) : NULL;
  Thread *thread = invocation->thread;
  Call *call = block && block->life.copy_state
                   ? call_push(thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current())
                   : NULL;
  if (call) copy_written(thread, call, block), call_pop(thread);
}

/* Anything in NumPy that may write to an array it is given. */
PyObject *hook_array_write(Invocation *invocation) {
  if (invocation->thread->depth) boundary_note_callback(invocation->thread, frame_current());
  PyObject *result = numpy_flow_call(invocation, invocation->wrapper->hook == hook_ufunc);
  bool is_assignment = invocation->wrapper->style == STYLE_SET_ITEM;
  if (PyErr_Occurred() || (!result && !is_assignment)) return result;
  if (invocation->self && (is_assignment || result == Py_None)) note_write_to_copy(invocation, invocation->self);
  if (!saved_shared_with_numpy) return result;
  const char *name = invocation_name(invocation);
  recheck_array(invocation->self, name);
  /* A function that returns an array returns what it wrote to. The others may write to any argument. */
  View view;
  bool returns_output = !is_assignment && (PyTuple_Check(result) || collect_array_view(result, &view));
  if (returns_output) recheck_array(result, name);
  for (Py_ssize_t i = 0; !returns_output && invocation->wrapper->hook != hook_ufunc && i < invocation->count; i++)
    recheck_array(invocation->items[i], name);
  return result;
}

/* A ufunc or its `reduce`. */
PyObject *hook_ufunc(Invocation *invocation) {
  return invocation->wrapper->style == STYLE_VECTORCALL ? hook_array_write(invocation)
                                                        : numpy_flow_call(invocation, true);
}
