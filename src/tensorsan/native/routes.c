#include "routes.h"

#include "boundary.h"
#include "callback.h"
#include "collect.h"
#include "copies.h"
#include "device.h"
#include "interrupts.h"
#include "loads.h"

static const void *ignored[8];
static size_t ignored_count;

void routes_ignore(const void *function) {
  if (ignored_count < COUNT(ignored)) ignored[ignored_count++] = function;
}

static void collect_arguments(Invocation *invocation, Arguments *arguments) {
  Thread *thread = invocation->thread;
  int position = 0;
  for (; position < invocation->count; position++) collect(thread, arguments, invocation->items[position], position);
  PyObject *name, *value;
  for (Py_ssize_t at = 0; invocation->keywords && PyDict_Next(invocation->keywords, &at, &name, &value);)
    collect(thread, arguments, value, position++);
  if (invocation->wrapper->style == STYLE_METHOD && invocation->self) collect(thread, arguments, invocation->self, -1);
}

static void collect_results(Invocation *invocation, Boundary *boundary, PyObject *result) {
  boundary->raised = !result;
  if (result && PyFloat_CheckExact(result)) boundary->number = PyFloat_AS_DOUBLE(result);
  if (result) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    collect(invocation->thread, &boundary->results, result, -1);
    bool has_copy = false;
    FOR_ARGUMENTS (argument, &boundary->arguments)
      has_copy |= argument->block.block && argument->block.block->life.copy_state;
    boundary->no_result = result == Py_None || (has_copy && site_discards_result());
    PyErr_Restore(type, value, traceback);
  }
  /* A tensor whose layout the call has changed is a result too. */
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    bool is_direct = argument->position >= 0 && argument->position < invocation->count &&
                     invocation->items[argument->position] == argument->object;
    View now;
    if (is_direct && argument->route == ROUTE_TENSOR &&
        tensor_read(tensor_of(argument->object), &now) == TENSOR_PLAIN && !view_equal(&now, &argument->view))
      arguments_add(&boundary->results, &now, ROUTE_TENSOR, argument->position);
  }
}

static PyObject *watch(Invocation *invocation, const char *route, const char *name, const void *code) {
  Thread *thread = invocation->thread;
  boundary_note_callback(thread, frame_current());
  Call *call = call_push(thread, CALL_FOREIGN, invocation, name, frame_current());
  if (!call) return invoke(invocation);
  uint64_t serial = call->serial;
  loads_notice("call");
  call->code = code;
  call->interpreted = invocation->wrapper->hook == route_interpreted;
  Boundary *boundary = boundary_open(call);
  if (boundary) {
    collect_arguments(invocation, &boundary->arguments);
    boundary_before(thread, call, (Origin){.invocation = invocation, .route = route});
  }
  thread->foreign_calls++;
  if (device) device_foreign_start(call, invocation);

  PyObject *result = invoke(invocation);

  /* If it switched to another greenlet or coroutine, its record may have been dropped since. */
  if (call_reopen(thread, invocation) != call || call->serial != serial) return result;
  if (device) device_foreign_end(call, result);
  if (boundary) {
    collect_results(invocation, boundary, result);
    boundary_after(thread, call);
  }
  call_pop(thread);
  return result;
}

PyObject *route_extension(Invocation *invocation) {
  return watch(invocation, "extension", invocation_name(invocation), NULL);
}

static const char *lasting_text(PyObject *text, const char *fallback) {
  static PyObject *texts;
  if (!texts) texts = PyDict_New();
  PyObject *kept = texts && text && PyUnicode_CheckExact(text) ? PyDict_SetDefault(texts, text, text) : NULL;
  const char *bytes = kept ? PyUnicode_AsUTF8(kept) : NULL;
  Py_XDECREF(text);
  PyErr_Clear();
  return bytes ? bytes : fallback;
}

/* An object's `__name__`, as a string that is never freed. */
static const char *lasting_name(PyObject *object, const char *fallback) {
  return lasting_text(PyObject_GetAttrString(object, "__name__"), fallback);
}

PyObject *route_script_method(Invocation *invocation) {
  invocation->thread->muted++;
  PyObject *name = invocation->positional ? callback("name_foreign_method", "(O)", invocation->items[0]) : NULL;
  invocation->thread->muted--;
  const char *text = lasting_text(name, NULL);
  return text ? watch(invocation, "extension", text, NULL) : invoke(invocation);
}

PyObject *hook_backward(Invocation *invocation) {
  Thread *thread = invocation->thread;
  if (thread->inspected_since_backward && !settings.light && invocation->positional) {
    thread->inspected_since_backward = false;
    thread->muted++;
    Py_XDECREF(callback("on_backward", "(O)", invocation->items[0]));
    thread->muted--;
  }
  return invoke(invocation);
}

static PyObject *watch_pointer(Invocation *invocation, const char *route, void **word) {
  void *code = *word;
  for (size_t i = 0; i < ignored_count; i++)
    if (code == ignored[i]) return invoke(invocation);
  if (heap_is_free(code)) {
    *word = heap_free;
    PyObject *result = invoke(invocation);
    return *word = code, result;
  }
  if (code == PyThreadState_SetAsyncExc) {
    *word = interrupts_set_async_exception;
    PyObject *result = invoke(invocation);
    return *word = code, result;
  }
  /* These are chosen at load time among variants that have no exported names. */
  const char *name = code == memmove ? "memmove" : code == memset ? "memset" : code == memcpy ? "memcpy" : route;
  return watch(invocation, route, name, name == route ? code : NULL);
}

PyObject *route_ctypes(Invocation *invocation) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(invocation->self, &buffer, PyBUF_SIMPLE)) return PyErr_Clear(), invoke(invocation);
  void **word = buffer.buf;
  PyBuffer_Release(&buffer);
  return watch_pointer(invocation, "ctypes", word);
}

PyObject *route_cffi(Invocation *invocation) {
  if (invocation->wrapper->style == STYLE_METHOD) return watch(invocation, "cffi", invocation_name(invocation), NULL);
  return watch_pointer(invocation, "cffi", (void **)collect_cffi_word(invocation->self));
}

PyObject *route_numba(Invocation *invocation) {
  return watch(invocation, "numba", lasting_name(invocation->self, "numba"), NULL);
}

PyObject *route_interpreted(Invocation *invocation) {
  PyObject *kernel = PyObject_GetAttrString(invocation->self, "fn");
  const char *name = kernel ? lasting_name(kernel, "the kernel") : (PyErr_Clear(), "the kernel");
  Py_XDECREF(kernel);
  return watch(invocation, "interpreter", name, NULL);
}

PyObject *route_generated(Invocation *invocation) {
  Thread *thread = invocation->thread;
  Call *call = call_push(thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current());
  View view;
  for (Py_ssize_t i = 0; call && i < invocation->count; i++) {
    Block *block =
        tensor_read(tensor_of(invocation->items[i]), &view) == TENSOR_PLAIN ? arena_find_live(view.base) : NULL;
    if (block) copy_read(block), call_add_block(call, block, true);
  }
  PyObject *result = invoke(invocation);
  if (call && call_reopen(thread, invocation)) call_pop(thread);
  return result;
}
