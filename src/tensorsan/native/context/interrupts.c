#include <Python.h>

#include "context/interrupts.h"

#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/process.h"
#include "os/patch.h"

/* A paused alarm is moved this far off and not cancelled, so that it shows if another thread sets a new one. */
#define FAR_SECONDS 1000000000

typedef PyObject *(*FastFunction)(PyObject *, PyObject *const *, Py_ssize_t);

typedef struct {
  unsigned long thread;
  int depth;           /* 0 if the entry is free. */
  PyObject *exception; /* The asynchronous one that was put off. */
} Shield;

static Shield shields[1024];
static size_t shield_count;
static PyObject *signal_module;
static sigset_t put_off;
static unsigned long handling_thread;
static FastFunction set_handler;
static PyCFunction get_handler;
static void *real_set_async_exception = PyThreadState_SetAsyncExc;
static struct itimerval paused_alarm;

static Shield *shield_of(unsigned long thread) {
  for (Shield *shield = shields; shield < shields + shield_count; shield++)
    if (shield->depth && shield->thread == thread) return shield;
  return NULL;
}

/* Python's table of handlers holds this function, bound to the program's handler. `args` is (number, frame). */
static PyObject *relay(PyObject *handler, PyObject *args) {
  if (!shield_of(PyThread_get_thread_ident())) return PyObject_Call(handler, args, NULL);
  handling_thread = PyThread_get_thread_ident();
  sigaddset(&put_off, (int)PyLong_AsLong(PyTuple_GET_ITEM(args, 0)));
  Py_RETURN_NONE;
}

static PyObject *without_relay(PyObject *handler) {
  if (handler && PyCFunction_Check(handler) && PyCFunction_GET_FUNCTION(handler) == relay)
    Py_SETREF(handler, Py_NewRef(PyCFunction_GET_SELF(handler)));
  return handler;
}

static PyObject *get_handler_hook(PyObject *module, PyObject *number) {
  return without_relay(get_handler(module, number));
}

static PyObject *set_handler_hook(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  static PyMethodDef definition = {"relay", relay, METH_VARARGS, NULL};
  if (count != 2 || !PyCallable_Check(args[1])) return without_relay(set_handler(module, args, count));
  PyObject *relayed = PyCFunction_New(&definition, args[1]);
  PyObject *previous = relayed ? set_handler(module, (PyObject *[]){args[0], relayed}, 2) : NULL;
  Py_XDECREF(relayed);
  return without_relay(previous);
}

/* Only the main thread may set handlers, and so this is a pending call. */
static int relay_existing_handlers(void *module) {
  if (PyErr_CheckSignals()) {
    Py_AddPendingCall(relay_existing_handlers, module);
    return -1;
  }
  for (int number = 1; number < NSIG; number++) {
    PyObject *key = PyLong_FromLong(number), *handler = key ? get_handler_hook(module, key) : NULL;
    struct sigaction action; /* A library may have put its own in front of Python's, or changed the flags. */
    if (handler && PyCallable_Check(handler) && !sigaction(number, NULL, &action) && number != SIGSEGV &&
        number != SIGBUS) {
      Py_XDECREF(set_handler_hook(module, (PyObject *[]){key, handler}, 2));
      sigaction(number, &action, NULL);
    }
    Py_XDECREF(handler);
    Py_XDECREF(key);
    if (PyErr_Occurred()) return -1;
  }
  return 0;
}

static void *replace_function(const char *name, void *replacement) {
  PyMethodDef *method = PyModule_GetDef(signal_module)->m_methods;
  while (strcmp(method->ml_name, name)) method++;
  void *original = method->ml_meth;
  patch_word((void **)&method->ml_meth, replacement);
  return original;
}

AFTER_FORK {
  for (Shield *shield = shields; shield < shields + shield_count; shield++)
    if (shield->thread != PyThread_get_thread_ident()) shield->depth = 0;
  sigemptyset(&put_off);
}

void interrupts_install(void) {
  static Import import = {.symbol = "PyThreadState_SetAsyncExc",
                          .replacement = interrupts_set_async_exception,
                          .original = &real_set_async_exception};
  signal_module = PyImport_ImportModule("_signal");
  if (!signal_module) return PyErr_Clear();
  set_handler = replace_function("signal", set_handler_hook);
  get_handler = replace_function("getsignal", get_handler_hook);
  Py_AddPendingCall(relay_existing_handlers, signal_module);
  patch_imports(&import, 1);
}

int interrupts_set_async_exception(unsigned long thread, PyObject *exception) {
  Shield *shield = shield_of(thread);
  if (!shield) return PyThreadState_SetAsyncExc(thread, exception);
  Py_XSETREF(shield->exception, Py_XNewRef(exception));
  return 1;
}

void interrupts_raise_shield(void) {
  Shield *shield = shield_of(PyThread_get_thread_ident());
  if (shield) {
    shield->depth++;
    return;
  }
  for (shield = shields; shield->depth;)
    if (++shield == shields + COUNT(shields)) return;
  PyThreadState *state = PyThreadState_Get();
  *shield = (Shield){PyThread_get_thread_ident(), 1, state->async_exc};
  state->async_exc = NULL;
  shield_count = MAX(shield_count, (size_t)(shield - shields) + 1);
}

static void signal_again(void) {
  /* The reader of the wakeup descriptor has heard of them already. */
  PyObject *set_wakeup = PyObject_GetAttrString(signal_module, "set_wakeup_fd");
  PyObject *wakeup = set_wakeup ? PyObject_CallFunction(set_wakeup, "i", -1) : NULL;
  for (int number = 1; number < NSIG; number++)
    if (sigismember(&put_off, number) > 0) PyErr_SetInterruptEx(number);
  if (wakeup) Py_XDECREF(PyObject_CallOneArg(set_wakeup, wakeup));
  Py_XDECREF(wakeup);
  Py_XDECREF(set_wakeup);
  PyErr_Clear();
  sigemptyset(&put_off);
}

void interrupts_lower_shield(void) {
  Shield *shield = shield_of(PyThread_get_thread_ident());
  if (!shield || --shield->depth) return;
  if (shield->thread == handling_thread) {
    handling_thread = 0;
    signal_again();
  }
  if (shield->exception) PyThreadState_SetAsyncExc(shield->thread, shield->exception);
  Py_CLEAR(shield->exception);
}

bool interrupts_are_urgent(void) {
  const Shield *shield = shield_of(PyThread_get_thread_ident());
  if (!shield) return false;
  if (PyErr_CheckSignals()) return true;
  return shield->exception || (shield->thread == handling_thread &&
                               (sigismember(&put_off, SIGINT) > 0 || sigismember(&put_off, SIGTERM) > 0));
}

/* The main thread is the one that sets alarms and hears them, and it must not see a paused one. */
static bool has_alarm(struct itimerval *alarm) {
  return own_thread_id() == getpid() && !getitimer(ITIMER_REAL, alarm) && timerisset(&alarm->it_value);
}

void interrupts_pause_alarm(void) {
  if (has_alarm(&(struct itimerval){0}))
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = FAR_SECONDS}, &paused_alarm);
}

void interrupts_resume_alarm(void) {
  struct itimerval now;
  if (has_alarm(&now) && now.it_value.tv_sec > FAR_SECONDS / 2) setitimer(ITIMER_REAL, &paused_alarm, NULL);
}
