#include <Python.h>

#include "intercept/numpy.h"

#include "base/nans.h"
#include "base/pattern.h"
#include "base/process.h"
#include "call/walk.h"
#include "detect/lost_write.h"
#include "detect/mutation/saved.h"
#include "detect/snapshots/protected.h"
#include "detect/uninitialized/causes.h"
#include "detect/uninitialized/harm.h"
#include "intercept/array_aliases.h"
#include "intercept/numbers.h"

#define REDUCE_WHERE 6 /* The place of `where` among the arguments of `ufunc.reduce`. */

static PyObject *ignoring_invalid;

void numpy_know(PyObject *errstate, PyTypeObject *float32) {
  ignoring_invalid = Py_NewRef(errstate);
  numbers_know_float32(float32);
}

/* A library may pass a half-filled array to code that refuses a NaN, so only the user's own arrays are filled. */
PyObject *hook_array_empty(Invocation *invocation) {
  PyObject *result = invoke(invocation);
  const Site *site = ignoring_invalid && !options.light ? site_at(frame_current()) : NULL;
  if (!result || !site || site->owner != OWNER_USER) return result;
  View view;
  Block *block = walk_array_block(result, &view);
  if (block && block->allocation.made.site == site) {
    block_describe(block, &view);
    uninit_fill(block, 0, view.dtype, site, false);
  }
  return result;
}

typedef struct {
  Block *block;
  View view;
} Source;

static bool find_in(Thread *thread, PyObject *object, bool computes, bool is_nested, Source *source) {
  if (!is_nested && (PyList_CheckExact(object) || PyTuple_CheckExact(object))) { /* As `concatenate` takes them. */
    View first;
    Py_ssize_t count = PySequence_Fast_GET_SIZE(object);
    if (!count || !walk_array_view(PySequence_Fast_GET_ITEM(object, 0), &first)) return false;
    for (Py_ssize_t i = 0; i < count; i++)
      if (find_in(thread, PySequence_Fast_GET_ITEM(object, i), computes, true, source)) return true;
    return false;
  }
  Block *block = walk_array_block(object, &source->view);
  if (!block || !uninit_of(block)->dtype || !uninit_remains(block)) return false;
  if (computes) uninit_prepare(thread, block, &source->view, FILL_TO_READ);
  source->block = block;
  return uninit_is_in(block, &source->view);
}

static Py_ssize_t count_inputs(Invocation *invocation, bool computes) {
  if (!computes) return invocation->positional;
  if (invocation->wrapper->style != STYLE_VECTORCALL) return MIN(invocation->positional, 1);
  PyObject *count = PyObject_GetAttrString(invocation->self, "nin");
  Py_ssize_t inputs = count ? PyLong_AsSsize_t(count) : 0;
  Py_XDECREF(count);
  PyErr_Clear();
  return MIN(inputs, invocation->positional);
}

static bool has_marked_array(const Invocation *invocation) {
  View view;
  for (Py_ssize_t i = 0; i < invocation->positional; i++) {
    PyObject *object = invocation->items[i];
    const Block *block = walk_array_block(object, &view);
    if (block ? uninit_of(block)->dtype != NULL : PyList_CheckExact(object) || PyTuple_CheckExact(object)) return true;
  }
  return false;
}

/* NumPy warns when a NaN is cast to an integer, and in a few ufuncs. It would not have for what the memory held. */
static PyObject *invoke_quietly(Invocation *invocation) {
  Thread *thread = invocation->thread;
  thread->muted++;
  PyObject *context = PyObject_CallNoArgs(ignoring_invalid);
  PyObject *entered = context ? PyObject_CallMethod(context, "__enter__", NULL) : NULL;
  thread->muted--;
  if (!entered) { /* A signal handler has raised. An assignment says so with -1. */
    Py_XDECREF(context);
    return invocation->wrapper->style == STYLE_SET_ITEM ? (PyObject *)-1 : NULL;
  }
  PyObject *result = invoke(invocation), *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyObject *left = PyObject_CallMethod(context, "__exit__", "OOO", Py_None, Py_None, Py_None);
  if (type) PyErr_Restore(type, error, traceback);
  if (!left && !type && invocation->wrapper->style == STYLE_SET_ITEM) result = (PyObject *)-1;
  if (!left && !type && invocation->wrapper->style != STYLE_SET_ITEM) Py_CLEAR(result);
  Py_XDECREF(left);
  Py_DECREF(entered);
  Py_DECREF(context);
  return result;
}

static bool is_masked(const Invocation *invocation) {
  if (invocation->positional > REDUCE_WHERE) return invocation->items[REDUCE_WHERE] != Py_True;
  if (invocation->keywords)
    return PyDict_GetItemString(invocation->keywords, "where") &&
           PyDict_GetItemString(invocation->keywords, "where") != Py_True;
  for (Py_ssize_t i = invocation->positional; i < invocation->count; i++)
    if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(invocation->names, i - invocation->positional), "where"))
      return invocation->items[i] != Py_True;
  return false;
}

static void pass_on(Invocation *invocation, PyObject *target, const Source *source, Mark mark, bool computes) {
  View view;
  const DType *dtype = uninit_of(source->block)->dtype;
  bool is_array = walk_array_view(target, &view), has_nans = uninit_is_nan(source->block, &source->view);
  Block *block = is_array ? arena_find_live(view.base) : NULL;
  if (!is_array && computes) {
    /* No NaN shows what an integer was computed from, but a reduction takes in every element. */
    bool is_total = !has_nans && invocation->wrapper->style != STYLE_VECTORCALL && !is_masked(invocation) &&
                    !dtype_is_bool(source->view.dtype);
    if (is_total || nan_is_own(numbers_float_value(target)))
      harm_judge(invocation->thread, HARM_READ_OUT, mark, EXTENT_ALL, source->block, &source->view);
  } else if (block && dtype &&
             (has_nans ? dtype_has_nans(view.dtype) : !computes && view.dtype == source->view.dtype)) {
    dtype = has_nans ? view.dtype : dtype;
    uninit_of(source->block)->has_copies = true;
    bool is_assigned = invocation->wrapper->style == STYLE_SET_ITEM; /* Then the target may be huge. */
    if (is_assigned || pattern_find(&view, view_span(&view), dtype, PATTERN_ANY))
      uninit_pass_on(block, &(View){.dtype = dtype_byte}, dtype, mark);
  } else if (block && computes && !is_masked(invocation) && site_at(frame_current()) == site_current()) {
    harm_judge(invocation->thread, HARM_EXPORTED, mark, EXTENT_PART, source->block, &source->view);
  }
}

static PyObject *call_with(Invocation *invocation, const Source *source, bool computes) {
  Thread *thread = invocation->thread;
  BlockRef block = block_ref(source->block);
  bool is_assignment = invocation->wrapper->style == STYLE_SET_ITEM;
  Mark mark = uninit_of(source->block)->mark;
  if (computes && push_quiet(invocation)) {
    mark = mark_computed(thread, mark, source->block, &source->view);
    pop_quiet(invocation);
  }
  PyObject *result = uninit_is_nan(source->block, &source->view) ? invoke_quietly(invocation) : invoke(invocation);
  PyObject *target = is_assignment                            ? invocation->self
                     : result == Py_None && invocation->count ? invocation->items[0]
                                                              : result;
  if (!PyErr_Occurred() && target && block_if_live(block) && !harm_is_under(FILE_FORMATS))
    pass_on(invocation, target, source, mark, computes);
  return result;
}

static bool is_basic_index(PyObject *key, bool is_nested) {
  if (!is_nested && PyTuple_CheckExact(key)) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
      if (!is_basic_index(PyTuple_GET_ITEM(key, i), true)) return false;
    return true;
  }
  if (!PySlice_Check(key)) return PyLong_CheckExact(key) || key == Py_Ellipsis || key == Py_None;
  const PySliceObject *slice = (const PySliceObject *)key;
  return is_basic_index(slice->start, true) && is_basic_index(slice->stop, true) && is_basic_index(slice->step, true);
}

/* The pages around what is assigned are about to be touched, and then it is too late to fill them. */
static void prepare_assignment(Thread *thread, PyObject *array, PyObject *key) {
  View view;
  Block *block = walk_array_block(array, &view);
  if (!block || !uninit_of(block)->dtype || !uninit_of(block)->is_lazy || block->reach.shared_with_numpy ||
      Py_TYPE(array) != known_types.array || !is_basic_index(key, false))
    return;
  PyObject *part = PyObject_GetItem(array, key);
  if (part && walk_array_view(part, &view)) uninit_prepare(thread, block, &view, FILL_TO_WRITE);
  Py_XDECREF(part);
  PyErr_Clear();
}

static PyObject *assign(Invocation *invocation) {
  PyObject *key = invocation->registers[1], *value = invocation->registers[2];
  Source source;
  prepare_assignment(invocation->thread, invocation->self, key);
  bool is_marked = value && find_in(invocation->thread, value, false, true, &source);
  return is_marked ? call_with(invocation, &source, false) : invoke(invocation);
}

/* Makes the call. If it `computes` it is a ufunc or a reduction, and otherwise it is taken to copy. */
static PyObject *call_passing_marks(Invocation *invocation, bool computes) {
  Source source;
  if (!ignoring_invalid || options.light) return invoke(invocation);
  if (invocation->wrapper->style == STYLE_SET_ITEM) return assign(invocation);
  if (!has_marked_array(invocation)) return invoke(invocation);
  for (Py_ssize_t i = count_inputs(invocation, computes); i--;)
    if (find_in(invocation->thread, invocation->items[i], computes, false, &source))
      return call_with(invocation, &source, computes);
  return invoke(invocation);
}

PyObject *hook_array_copy(Invocation *invocation) {
  Source source;
  View view;
  if (!ignoring_invalid || options.light) return invoke(invocation);
  bool is_method = invocation->self && walk_array_view(invocation->self, &view);
  PyObject *object = is_method ? invocation->self : invocation->positional ? invocation->items[0] : NULL;
  aliases_check_list(invocation);
  /* `asarray` mostly returns what it is given, and must then cost nothing. */
  bool may_convert = is_method || invocation->count > 1;
  if (!object || !may_convert || !find_in(invocation->thread, object, false, false, &source)) return invoke(invocation);
  return call_with(invocation, &source, false);
}

/* ---- writes, which may change a copy or a tensor that autograd has saved ---- */

static void recheck_saved(PyObject *object, const char *writer) {
  if (!object) return;
  for (Py_ssize_t i = 0; PyTuple_Check(object) && i < PyTuple_GET_SIZE(object); i++)
    recheck_saved(PyTuple_GET_ITEM(object, i), writer);
  View view;
  const Block *block = walk_array_block(object, &view);
  if (block && block->reach.shared_with_numpy) saved_recheck(&view, site_current(), writer);
}

static PyObject *call_writer(Invocation *invocation, bool is_ufunc) {
  if (invocation->thread->depth) foreign_note_callback(invocation->thread, frame_current());
  if (!is_ufunc) aliases_check_list(invocation);
  protected_before_array_write();
  PyObject *result = call_passing_marks(invocation, is_ufunc);
  protected_after_array_write(invocation_name(invocation));
  bool is_assignment = invocation->wrapper->style == STYLE_SET_ITEM;
  if (PyErr_Occurred() || (!result && !is_assignment)) return result;
  aliases_note_write(invocation, result);
  const char *name = invocation_name(invocation);
  View view;
  bool writes_self = invocation->self && (is_assignment || result == Py_None);
  Block *block = writes_self ? walk_array_block(invocation->self, &view) : NULL;
  if (block) lost_write_note_array_write(invocation->thread, block, name);
  if (!saved_shared_with_numpy) return result;
  recheck_saved(invocation->self, name);
  /* A function that returns an array returns what it wrote to. The others may write to any argument. */
  bool returns_output = !is_assignment && (PyTuple_Check(result) || walk_array_view(result, &view));
  if (returns_output) recheck_saved(result, name);
  for (Py_ssize_t i = 0; !returns_output && !is_ufunc && i < invocation->count; i++)
    recheck_saved(invocation->items[i], name);
  return result;
}

PyObject *hook_array_write(Invocation *invocation) { return call_writer(invocation, false); }

PyObject *hook_ufunc(Invocation *invocation) {
  numbers_check_ufunc(invocation);
  bool is_reduction = invocation->wrapper->style != STYLE_VECTORCALL;
  return is_reduction ? call_passing_marks(invocation, true) : call_writer(invocation, true);
}
