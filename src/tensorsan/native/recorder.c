#include "recorder.h"

#include <unistd.h>

#include "callback.h"
#include "exposure.h"
#include "routes.h"

#define SAVE_SECONDS 60

bool recorder_on;

static const char *route_of(Hook hook) {
  if (hook == route_extension) return "extension";
  if (hook == route_ctypes) return "ctypes";
  if (hook == route_cffi) return "cffi";
  if (hook == route_numba) return "numba";
  if (hook == route_interpreted) return "interpreter";
  if (hook == hook_data_ptr || hook == hook_storage_address || hook == hook_array_address) return "address";
  return hook == hook_to_numpy ? "array" : NULL;
}

PyObject *recorder_call(Invocation *invocation) {
  Thread *thread = invocation->thread;
  const char *route = settings.sandboxed ? NULL : route_of(invocation->wrapper->hook);
  if (!route) return invocation->wrapper->hook(invocation);

  thread->muted++;
  PyObject *step = callback("on_call", "ssN", route, invocation_name(invocation), invocation_as_python(invocation));
  thread->muted--;
  PyObject *result = invocation->wrapper->hook(invocation);
  thread->muted++;
  if (step && step != Py_None) Py_XDECREF(callback("on_return", "OOi", step, result ? result : Py_None, !result));
  Py_XDECREF(step);
  thread->muted--;
  return result;
}

void recorder_stop(void) {
  Thread *thread = recorder_on ? thread_current() : NULL;
  if (!thread) return;
  alarm(SAVE_SECONDS);
  thread->muted++;
  Py_XDECREF(callback("on_stop", "()"));
  alarm(1);
}
