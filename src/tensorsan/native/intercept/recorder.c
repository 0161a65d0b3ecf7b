#include <Python.h>

#include "intercept/recorder.h"

#include <unistd.h>

#include "base/process.h"
#include "context/callback.h"
#include "intercept/wrappers.h"
#include "log/verdict.h"

#define SAVE_SECONDS 60

static PyObject *record_call(Invocation *invocation) {
  Thread *thread = invocation->thread;
  const Hook *hook = invocation->wrapper->hook;
  if (is_sandboxed || !(hook->route.is_set || hook->escape)) return hook->run(invocation);

  thread->muted++;
  PyObject *step = NULL, *call = invocation_as_python(invocation);
  if (hook->route.is_set)
    step = callback("on_call", "ssN", Route_names[hook->route.value], invocation_name(invocation), call);
  else
    Py_XDECREF(callback("on_escape", "sN", Escape_names[hook->escape], call));
  thread->muted--;
  PyObject *result = hook->run(invocation);
  thread->muted++;
  if (step && step != Py_None) Py_XDECREF(callback("on_return", "OOi", step, result ? result : Py_None, !result));
  Py_XDECREF(step);
  thread->muted--;
  return result;
}

static void save_record(void) {
  Thread *thread = thread_current();
  if (!thread) return;
  alarm(SAVE_SECONDS);
  thread->muted++;
  Py_XDECREF(callback("on_stop", "()"));
  alarm(1);
}

void recorder_start(void) {
  around_hooks = record_call;
  verdict_before_exit = save_record;
}
