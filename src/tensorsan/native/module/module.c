/* The module itself: starting, options and events. */
#include <Python.h>

#include "base/process.h"
#include "call/operators.h"
#include "context/callback.h"
#include "detect/fault.h"
#include "detect/uninitialized/harm.h"
#include "intercept/observer.h"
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
  events_open(log);
  callback_set_handlers(handlers);
  pthread_atfork(arena_pause, arena_resume, fork_run_handlers);
  fault_install();
  return PyBool_FromLong(arena_init(limits));
}

FUNCTION(configure) {
  int light, exact, on_error;
  PARSE("ppi", &light, &exact, &on_error);
  options = (Options){.light = light, .exact = exact, .on_error = (OnError)on_error};
  is_asleep = false;
  Py_RETURN_NONE;
}

FUNCTION(set_last_words) {
  PyObject *words;
  int streams[3];
  PARSE("O!(iii)", &PyList_Type, &words, &streams[0], &streams[1], &streams[2]);
  char **command = calloc((size_t)PyList_GET_SIZE(words) + 1, sizeof *command);
  for (Py_ssize_t i = 0; command && i < PyList_GET_SIZE(words); i++) {
    const char *word = PyBytes_AsString(PyList_GET_ITEM(words, i));
    if (!word) {
      free(command);
      return NULL;
    }
    command[i] = strdup(word);
  }
  verdict_set_reporter(command, streams);
  Py_RETURN_NONE;
}

FUNCTION(sleep) {
  is_asleep = true;
  Py_RETURN_NONE;
}

FUNCTION(move_log) {
  const char *log;
  PARSE("y", &log);
  events_open(log);
  Py_RETURN_NONE;
}

FUNCTION(run_serially) {
  sandbox_serialise_openmp();
  Py_RETURN_NONE;
}

FUNCTION(dismiss_workers) {
  sandbox_dismiss_openmp();
  Py_RETURN_NONE;
}

FUNCTION(stop) { verdict_stop(NULL); }

FUNCTION(finish) {
  blocks_finish();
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
  event_from_python(type, details);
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
  unchecked(what, why);
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    ENTRY(start),
    ENTRY(configure),
    ENTRY(set_last_words),
    ENTRY(sleep),
    ENTRY(move_log),
    ENTRY(run_serially),
    ENTRY(dismiss_workers),
    ENTRY(stop),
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
    {0},
};

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorsan.watch._core", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  PyMethodDef *topics[] = {hook_functions, flow_functions, torch_functions, memory_functions, sandbox_functions};
  for (size_t i = 0; module && i < COUNT(topics); i++)
    if (PyModule_AddFunctions(module, topics[i])) Py_CLEAR(module);
  if (!module) return NULL;
#define CONSTANT(name) PyModule_AddIntConstant(module, #name, name);
#define FLAG_CONSTANT(name, bit) CONSTANT(name)
  OPERATOR_FLAGS(FLAG_CONSTANT);
  CONSTANT(FILE_FORMATS);
  CONSTANT(FILE_VALIDATES);
  CONSTANT(FILE_SAVES);
  CONSTANT(ON_ERROR_STOP);
  CONSTANT(ON_ERROR_GO_ON);
  CONSTANT(ON_ERROR_ASK);
  CONSTANT(OBSERVER_OFF);
  CONSTANT(OBSERVER_PROBING);
  CONSTANT(OBSERVER_ON);
  return module;
}
