/* The module itself: starting, options and events. */
#include <Python.h>

#include "base/comments.h"
#include "base/process.h"
#include "context/callback.h"
#include "detect/detector.h"
#include "detect/fault.h"
#include "detect/nonfinite/nonfinite.h"
#include "intercept/recorder.h"
#include "log/events.h"
#include "log/verdict.h"
#include "module/bindings.h"
#include "os/patch.h"
#include "os/sandbox.h"
#include "os/signals.h"
#include "pipeline/blocks.h"

AFTER_FORK { arena_resume(); }

FUNCTION(start) {
  PyObject *handlers;
  const char *log;
  int markers;
  Py_ssize_t own_mappings;
  PARSE("Oypn", &handlers, &log, &markers, &own_mappings);
  ArenaLimits limits = arena_default_limits();
  limits.markers &= markers;
  if (own_mappings >= 0) limits.own_mappings = (size_t)own_mappings;
  if (!threads_init()) return PyErr_NoMemory();
  sites_init();
  detectors_refresh();
  events_open(log);
  callback_set_handlers(handlers);
  pthread_atfork(arena_pause, arena_resume, fork_run_handlers);
  fault_install();
  return PyBool_FromLong(arena_init(limits));
}

/* These two read a field of options.py's record. They leave an exception set if there is none. */
static bool option_is_on(PyObject *record, const char *name) {
  PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(record, name);
  bool is_on = value && PyObject_IsTrue(value) > 0;
  Py_XDECREF(value);
  return is_on;
}

static bool option_equals(PyObject *record, const char *name, const char *text) {
  PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(record, name);
  bool is_equal = value && PyUnicode_Check(value) && !PyUnicode_CompareWithASCIIString(value, text);
  Py_XDECREF(value);
  return is_equal;
}

FUNCTION(configure) {
  PyObject *record;
  PARSE("O", &record);
  Options chosen = {
      .light = option_is_on(record, "light"),
      .exact = option_is_on(record, "exact"),
      .nan = option_is_on(record, "nan"),
      .leaks = option_is_on(record, "leaks"),
      .on_error = ON_ERROR_ASK,
  };
  if (option_equals(record, "on_error", "go on")) chosen.on_error = ON_ERROR_GO_ON;
  /* Only Python can tell whether an error is suppressed. */
  if (option_equals(record, "on_error", "stop") && !option_is_on(record, "suppressing") && !comments_exist)
    chosen.on_error = ON_ERROR_STOP;
  if (option_is_on(record, "pdb")) chosen.on_error = ON_ERROR_ASK;
  bool is_off = option_is_on(record, "off");
  if (PyErr_Occurred()) return NULL;
  if (chosen.nan && !options.nan) nonfinite_forget_storages();
  options = chosen;
  detectors_refresh();
  is_asleep = is_off;
  Py_RETURN_NONE;
}

FUNCTION(set_stop_command) {
  static const char *const modes[] = {
      [REPORTER_RUN] = "run", [REPORTER_RUN_IF_UNREAD] = "run if unread", [REPORTER_EXEC] = "exec"};
  PyObject *words;
  const char *name;
  PARSE("O!s", &PyList_Type, &words, &name);
  ReporterMode mode = 0;
  while (mode < COUNT(modes) && strcmp(modes[mode], name)) mode++;
  if (mode == COUNT(modes)) return PyErr_Format(PyExc_ValueError, "no mode is named %s", name);
  char **command = calloc((size_t)PyList_GET_SIZE(words) + 1, sizeof *command);
  for (Py_ssize_t i = 0; command && i < PyList_GET_SIZE(words); i++) {
    PyObject *word;
    if (!PyUnicode_FSConverter(PyList_GET_ITEM(words, i), &word)) {
      free(command);
      return NULL;
    }
    command[i] = strdup(PyBytes_AS_STRING(word));
    Py_DECREF(word);
  }
  verdict_set_reporter(command, mode);
  Py_RETURN_NONE;
}

PATH_FUNCTION(move_log, events_open)

FUNCTION(run_serially) {
  sandbox_serialise_openmp();
  Py_RETURN_NONE;
}

FUNCTION(dismiss_workers) {
  sandbox_dismiss_openmp();
  Py_RETURN_NONE;
}

FUNCTION(stop) { verdict_stop(NULL); }

FUNCTION(check_live_blocks) {
  blocks_finish();
  if (sites_are_full()) unchecked("the Python lines of later findings", "the program has run too many pieces of code");
  Py_RETURN_NONE;
}

FUNCTION(describe_repeats_anew) {
  events_forget();
  Py_RETURN_NONE;
}

PATH_FUNCTION(add_runtime_path, sites_add_runtime)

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
  recorder_start();
  Py_RETURN_NONE;
}

FUNCTION(is_program) { return PyBool_FromLong(thread_current() && !thread_current()->muted && !is_sandboxed); }

FUNCTION(emit) {
  const char *type, *details;
  int is_error;
  PARSE("ssp", &type, &details, &is_error);
  /* The handler's own frames belong to the runtime, but they must not hide that the call is still running. */
  Thread *thread = thread_current();
  Call *call = thread && thread->muted ? call_top(thread) : NULL;
  bool interpreted = call && call->interpreted;
  if (call) call->interpreted = true;
  event_from_python(type, details, 0);
  if (call) call->interpreted = interpreted;
  is_error ? verdict_error() : verdict_warning();
  Py_RETURN_NONE;
}

FUNCTION(forward) {
  const char *type, *details;
  int is_error;
  PARSE("ssp", &type, &details, &is_error);
  event_forward(type, details);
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
  unchecked(what, why);
  Py_RETURN_NONE;
}

extern PyMethodDef mode_functions[];

static PyMethodDef functions[] = {
    ENTRY(start),
    ENTRY(configure),
    ENTRY(set_stop_command),
    ENTRY(move_log),
    ENTRY(run_serially),
    ENTRY(dismiss_workers),
    ENTRY(stop),
    ENTRY(check_live_blocks),
    ENTRY(describe_repeats_anew),
    ENTRY(add_runtime_path),
    ENTRY(refresh),
    ENTRY(mute),
    ENTRY(record),
    ENTRY(is_program),
    ENTRY(emit),
    ENTRY(forward),
    ENTRY(note),
    ENTRY(unchecked),
    {0},
};

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorsan.watch._core", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  PyMethodDef *topics[] = {hook_functions,    flow_functions,     torch_functions,   memory_functions,
                           sandbox_functions, compiled_functions, holding_functions, mode_functions};
  for (size_t i = 0; module && i < COUNT(topics); i++)
    if (PyModule_AddFunctions(module, topics[i])) Py_CLEAR(module);
  return module;
}
