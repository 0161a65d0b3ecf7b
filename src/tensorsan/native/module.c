/* The Python face of the core. `_core.pyi` documents each function. */
#include "abi.h"
#include "boundary.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "allocators.h"
#include "blocks.h"
#include "callback.h"
#include "collect.h"
#include "device.h"
#include "events.h"
#include "exposure.h"
#include "fault.h"
#include "loads.h"
#include "observer.h"
#include "operators.h"
#include "patch.h"
#include "pattern.h"
#include "recorder.h"
#include "routes.h"
#include "sandbox.h"
#include "saved.h"
#include "signals.h"
#include "verdict.h"

#define FUNCTION(name) \
  static PyObject *core_##name(PyObject *module __attribute__((unused)), PyObject *args __attribute__((unused)))
#define PARSE(...) \
  if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL

typedef unsigned long long Address;

Settings settings;

static void after_fork_in_child(void) {
  arena_resume();
  sites_after_fork();
  events_after_fork();
  threads_after_fork();
  verdict_after_fork();
  saved_after_fork();
  heap_after_fork();
}

FUNCTION(start) {
  PyObject *handlers;
  const char *log;
  int markers;
  Py_ssize_t hole_slots;
  PARSE("Oypn", &handlers, &log, &markers, &hole_slots);
  ArenaLimits limits = arena_default_limits();
  limits.markers &= markers;
  if (hole_slots >= 0) limits.hole_slots = (size_t)hole_slots;
  if (!threads_init()) return PyErr_NoMemory();
  events_open(log);
  callback_set_handlers(handlers);
  pthread_atfork(arena_pause, arena_resume, after_fork_in_child);
  fault_install();
  return PyBool_FromLong(arena_init(limits));
}

FUNCTION(configure) {
  int light, exact, on_error;
  PARSE("ppi", &light, &exact, &on_error);
  settings = (Settings){light, exact, settings.sandboxed, (OnError)on_error, false};
  Py_RETURN_NONE;
}

FUNCTION(set_last_words) {
  PyObject *words;
  int streams[3];
  PARSE("O!(iii)", &PyList_Type, &words, &streams[0], &streams[1], &streams[2]);
  char **command = calloc((size_t)PyList_GET_SIZE(words) + 1, sizeof *command);
  for (Py_ssize_t i = 0; command && i < PyList_GET_SIZE(words); i++) {
    const char *word = PyBytes_AsString(PyList_GET_ITEM(words, i));
    if (!word) return free(command), NULL;
    command[i] = strdup(word);
  }
  verdict_set_last_words(command, streams);
  Py_RETURN_NONE;
}

FUNCTION(sleep) {
  settings.asleep = true;
  Py_RETURN_NONE;
}

FUNCTION(move_log) {
  const char *log;
  PARSE("y", &log);
  events_open(log);
  Py_RETURN_NONE;
}

FUNCTION(set_log) {
  const char *log;
  PARSE("y", &log);
  events_open(log);
  verdict_set_last_words(NULL, (const int[]){-1, -1, -1});
  Py_RETURN_NONE;
}

FUNCTION(run_serially) {
  sandbox_serialise_openmp();
  Py_RETURN_NONE;
}

FUNCTION(stop) { verdict_stop(NULL); }

FUNCTION(finish) {
  blocks_check_all();
  Py_RETURN_NONE;
}

FUNCTION(forget) {
  events_forget();
  Py_RETURN_NONE;
}

FUNCTION(add_runtime_path) {
  const char *part;
  PARSE("y", &part);
  sites_add_runtime(part);
  Py_RETURN_NONE;
}

FUNCTION(refresh) {
  if (patch_refresh()) signals_reclaim();
  Py_RETURN_NONE;
}

FUNCTION(mute) {
  int change;
  PARSE("i", &change);
  if (thread_current()) thread_current()->muted += change;
  Py_RETURN_NONE;
}

FUNCTION(record) {
  PyObject *code;
  PARSE("O!", &PyCode_Type, &code);
  sites_hide(code);
  recorder_on = true;
  Py_RETURN_NONE;
}

FUNCTION(is_program) { return PyBool_FromLong(thread_current() && !thread_current()->muted && !settings.sandboxed); }

/* ---- events ---- */

FUNCTION(emit) {
  const char *type, *details;
  int is_error;
  PARSE("ssp", &type, &details, &is_error);
  /* The handler's own frames belong to the runtime, but they must not hide that the call is still running. */
  Thread *thread = thread_current();
  Call *call = thread && thread->muted ? call_top(thread) : NULL;
  bool interpreted = call && call->interpreted;
  if (call) call->interpreted = true;
  if (event_begin(type, NULL)) json_raw("details", details), event_end();
  if (call) call->interpreted = interpreted;
  is_error ? verdict_error() : verdict_warning();
  Py_RETURN_NONE;
}

FUNCTION(note) {
  const char *type, *details;
  PARSE("ss", &type, &details);
  event_plain(type, details);
  Py_RETURN_NONE;
}

FUNCTION(unchecked) {
  const char *what, *why;
  PARSE("ss", &what, &why);
  event_unchecked(what, why);
  Py_RETURN_NONE;
}

/* ---- hooks ---- */

static Hook hook_named(const char *name) {
  static const struct {
    const char *name;
    Hook hook;
  } hooks[] = {
      {"extension", route_extension},
      {"ctypes", route_ctypes},
      {"cffi", route_cffi},
      {"numba", route_numba},
      {"interpreted", route_interpreted},
      {"generated", route_generated},
      {"data_ptr", hook_data_ptr},
      {"to_numpy", hook_to_numpy},
      {"to_dlpack", hook_to_dlpack},
      {"tensor_read", hook_tensor_read},
      {"to_list", hook_to_list},
      {"ufunc", hook_ufunc},
      {"borrow", hook_borrow},
      {"storage_address", hook_storage_address},
      {"storage_move", hook_storage_move},
      {"array_address", hook_array_address},
      {"array_empty", hook_array_empty},
      {"array_write", hook_array_write},
      {"layout_query", hook_layout_query},
  };
  for (size_t i = 0; i < COUNT(hooks); i++)
    if (!strcmp(hooks[i].name, name)) return hooks[i].hook;
  PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
  return NULL;
}

FUNCTION(wrap) {
  PyObject *target;
  const char *hook, *name;
  PARSE("Oss", &target, &hook, &name);
  return hook_named(hook) ? PyBool_FromLong(wrap_object(target, hook_named(hook), name)) : NULL;
}

FUNCTION(wrap_slot) {
  PyTypeObject *type;
  const char *slot, *hook, *name;
  PARSE("O!sss", &PyType_Type, &type, &slot, &hook, &name);
  CallStyle style = strcmp(slot, "__call__") ? STYLE_SET_ITEM : STYLE_CALL;
  return hook_named(hook) ? PyBool_FromLong(wrap_slot(type, style, hook_named(hook), name)) : NULL;
}

/* `parts` is (function, name of the handler before, name of the handler after). */
static PyObject *call_around(PyObject *parts, PyObject *args, PyObject *kwargs) {
  PyObject *before = PyTuple_GET_ITEM(parts, 1), *after = PyTuple_GET_ITEM(parts, 2);
  if (before != Py_None) Py_XDECREF(callback(PyUnicode_AsUTF8(before), "(O)", args));
  PyObject *result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), args, kwargs);
  if (result && after != Py_None) Py_XDECREF(callback(PyUnicode_AsUTF8(after), "OO", args, result));
  return result;
}

FUNCTION(around) {
  static PyMethodDef definition = {"watched", (PyCFunction)(void (*)(void))call_around, METH_VARARGS | METH_KEYWORDS,
                                   NULL};
  PyObject *function, *before, *after;
  PARSE("OOO", &function, &before, &after);
  return PyCFunction_New(&definition, args);
}

FUNCTION(around_load) {
  PyObject *function;
  PARSE("O", &function);
  return loads_around(function);
}

FUNCTION(notice_libraries) {
  const char *when;
  PARSE("s", &when);
  loads_notice(when);
  Py_RETURN_NONE;
}

FUNCTION(gpus) { return loads_gpus(); }

FUNCTION(ignore_function) {
  Address function;
  PARSE("K", &function);
  routes_ignore((void *)function);
  Py_RETURN_NONE;
}

FUNCTION(know) {
  const char *name;
  PyObject *object;
  PARSE("sO", &name, &object);
  if (!strcmp(name, "frame_hook_switch")) callback_set_frame_hook_switch(object);
  if (!strcmp(name, "cffi_buffer")) known_types.cffi_buffer = Py_NewRef(object);
  if (!PyType_Check(object)) Py_RETURN_NONE;
  if (!strcmp(name, "array")) known_types.array = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "ctypes_data")) known_types.ctypes_data = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "cffi_data")) known_types.cffi_data = (PyTypeObject *)Py_NewRef(object);
  if (!strcmp(name, "holder")) collect_mark_holder((PyTypeObject *)object);
  Py_RETURN_NONE;
}

/* ---- torch and NumPy ---- */

FUNCTION(take_torch_allocator) {
  heap_install();
  return PyBool_FromLong(allocators_take_torch());
}

FUNCTION(take_numpy_allocator) {
  PyObject *table;
  PARSE("O!", &PyCapsule_Type, &table);
  return PyBool_FromLong(allocators_take_numpy(table));
}

FUNCTION(set_torch_layout) {
  PyObject *type, *fields, *dtypes, *value;
  PARSE("O!O!O!", &PyType_Type, &type, &PyDict_Type, &fields, &PyList_Type, &dtypes);
#define READ(name) \
  if ((value = PyDict_GetItemString(fields, #name))) torch_layout.name = PyLong_AsUnsignedLongLong(value);
  TORCH_LAYOUT(READ)
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(dtypes); i++) {
    const char *name;
    unsigned index, itemsize;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(dtypes, i), "IsI", &index, &name, &itemsize)) return NULL;
    if (index < COUNT(torch_layout.dtypes)) torch_layout.dtypes[index] = dtype_named(name, itemsize);
  }
  if (PyErr_Occurred()) return NULL;
  torch_layout.tensor_type = (PyTypeObject *)Py_NewRef(type);
  Py_RETURN_NONE;
}

FUNCTION(observe) {
  int mode;
  PARSE("i", &mode);
  return PyBool_FromLong(observer_set_mode((ObserverMode)mode));
}

FUNCTION(watch_saved_tensors) { return PyBool_FromLong(saved_install()); }

FUNCTION(note_lender) {
  Address storage;
  PyObject *owner;
  PARSE("KO", &storage, &owner);
  heap_note_lender((void *)storage, owner == Py_None ? NULL : owner, site_of_user(frame_current()));
  Py_RETURN_NONE;
}

FUNCTION(device_core) { return device_core_capsule(); }

FUNCTION(attach_device) {
  PyObject *backend;
  Address required, allowed, offset;
  PARSE("OKKK", &backend, &required, &allowed, &offset);
  return device_attach(backend, required, allowed, offset) ? Py_NewRef(Py_None) : NULL;
}

/* ---- memory ---- */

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
  const Block *block = arena_find_live((void *)address);
  if (!block) Py_RETURN_NONE;
  return Py_BuildValue("IKN", block->generation, (Address)(uintptr_t)block->body.end,
                       PyBool_FromLong(block->life.poisoned_as != NULL));
}

FUNCTION(count_unwritten) {
  PyObject *tensor;
  PARSE("O", &tensor);
  View view;
  const Block *block =
      tensor_read(tensor_of(tensor), &view) == TENSOR_PLAIN && view_fits(&view) ? arena_find_live(view.base) : NULL;
  return PyLong_FromSize_t(block && block->life.poisoned_as ? pattern_count(&view, block->life.poisoned_as, false) : 0);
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

/* ---- the sandbox ---- */

FUNCTION(sandbox_fork) {
  int output;
  PyObject *spans;
  PARSE("iO!", &output, &PyList_Type, &spans);
  Span keep[2 * MAX_ARGUMENTS];
  size_t count = LESSER((size_t)PyList_GET_SIZE(spans), COUNT(keep));
  for (size_t i = 0; i < count; i++)
    if (!PyArg_ParseTuple(PyList_GET_ITEM(spans, i), "KK", &keep[i].start, &keep[i].end)) return NULL;
  bool is_first = !settings.sandboxed;
  if (is_first)
    Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "acquire_lock", NULL)); /* As os.fork does. */
  arena_pause();
  pid_t child = sandbox_fork(output, keep, count);
  int error = errno;
  if (child) {
    arena_resume();
    if (is_first) Py_XDECREF(PyObject_CallMethod(PyImport_AddModule("_imp"), "release_lock", NULL));
    return child > 0 ? PyLong_FromLong(child) : (errno = error, PyErr_SetFromErrno(PyExc_OSError));
  }
  after_fork_in_child();
  events_redirect(output);
  settings.on_error = ON_ERROR_STOP;
  if (is_first) PyOS_AfterFork_Child();
  sandbox_take_refusal();
  return PyLong_FromLong(0);
}

FUNCTION(sandbox_refused) { return PyBool_FromLong(sandbox_take_refusal()); }

FUNCTION(sandbox_place) {
  Span bytes;
  int at_start;
  PARSE("KKp", &bytes.start, &bytes.end, &at_start);
  char *placed = sandbox_place(bytes, at_start);
  return placed ? PyLong_FromVoidPtr(placed) : PyErr_NoMemory();
}

FUNCTION(sandbox_unbox) {
  Address values;
  Py_ssize_t index;
  PARSE("Kn", &values, &index);
  void *to_python = patch_symbol("libtorch_python.so", "_ZN5torch3jit10toPyObjectEN3c106IValueE");
  /* It takes its argument by value, and so may empty the original: only a copy of the process can afford that. */
  if (!to_python || !settings.sandboxed)
    return PyErr_Format(PyExc_RuntimeError, "cannot unbox an operator's arguments");
  PyObject *object = NULL;
  abi_call_returning(&object, (Value *)values + index, to_python);
  return object;
}

#define ENTRY(name) {#name, core_##name, METH_VARARGS, NULL}

static PyMethodDef functions[] = {
    ENTRY(start),
    ENTRY(configure),
    ENTRY(set_last_words),
    ENTRY(stop),
    ENTRY(set_log),
    ENTRY(move_log),
    ENTRY(sleep),
    ENTRY(run_serially),
    ENTRY(count_unwritten),
    ENTRY(finish),
    ENTRY(forget),
    ENTRY(add_runtime_path),
    ENTRY(refresh),
    ENTRY(mute),
    ENTRY(record),
    ENTRY(is_program),
    ENTRY(emit),
    ENTRY(note),
    ENTRY(unchecked),
    ENTRY(wrap),
    ENTRY(wrap_slot),
    ENTRY(around),
    ENTRY(around_load),
    ENTRY(notice_libraries),
    ENTRY(gpus),
    ENTRY(ignore_function),
    ENTRY(know),
    ENTRY(take_torch_allocator),
    ENTRY(take_numpy_allocator),
    ENTRY(set_torch_layout),
    ENTRY(observe),
    ENTRY(watch_saved_tensors),
    ENTRY(note_lender),
    ENTRY(device_core),
    ENTRY(attach_device),
    ENTRY(arguments_in),
    ENTRY(peek),
    ENTRY(memory),
    ENTRY(block_at),
    ENTRY(first_outside),
    ENTRY(sandbox_fork),
    ENTRY(sandbox_refused),
    ENTRY(sandbox_place),
    ENTRY(sandbox_unbox),
    {0},
};

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorsan.watch._core", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (!module) return NULL;
#define CONSTANT(name) PyModule_AddIntConstant(module, #name, name);
#define FLAG_CONSTANT(name, bit) CONSTANT(name)
  ARGUMENT_USES(CONSTANT)
  OPERATOR_FLAGS(FLAG_CONSTANT)
  CONSTANT(ON_ERROR_STOP)
  CONSTANT(ON_ERROR_GO_ON)
  CONSTANT(ON_ERROR_ASK)
  CONSTANT(OBSERVER_OFF)
  CONSTANT(OBSERVER_PROBING) CONSTANT(OBSERVER_ON) CONSTANT(SANDBOX_UNAVAILABLE) CONSTANT(SANDBOX_STUCK) return module;
}
