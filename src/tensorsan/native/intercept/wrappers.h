/* Puts a hook around a native function that Python can call.
 *
 * Only the C function pointer changes. The Python object stays the same, so names that were imported earlier,
 * identities, signatures and pickles all hold, and no frame shows up in a traceback. */
#pragma once

#include <Python.h>

#include "context/threads.h"

typedef struct Invocation Invocation;

typedef struct {
  const char *name;
  PyObject *(*run)(Invocation *invocation);
  OptionalInt route; /* For a call into foreign code that `repro` records. The hook then has the route's name. */
  Escape escape;     /* How its object's address gets out, if `repro` records that. */
  bool only_looks;   /* No address escapes through it. */
} Hook;

typedef enum { STYLE_METHOD, STYLE_CALL, STYLE_VECTORCALL, STYLE_GETTER, STYLE_SET_ITEM } CallStyle;

typedef struct {
  PyMethodDef original; /* `ml_flags` matters only for STYLE_METHOD. */
  CallStyle style;
  const Hook *hook;
} Wrapper;

struct Invocation {
  Thread *thread;
  const Wrapper *wrapper;
  PyObject *self;
  PyObject *const *items; /* The positional arguments, then the values that `names` names. */
  Py_ssize_t positional, count;
  PyObject *names, *keywords; /* A tuple and a dict. At most one is set. */
  void *registers[5];
};

static inline const char *invocation_name(const Invocation *invocation) {
  return invocation->wrapper->original.ml_name;
}

static inline PyObject *invoke(const Invocation *invocation) {
  void *const *r = invocation->registers;
  PyObject *(*original)(void *, void *, void *, void *, void *) = (void *)invocation->wrapper->original.ml_meth;
  return original(r[0], r[1], r[2], r[3], r[4]);
}

/* Reports name this function until `pop_quiet`. */
static inline Call *push_quiet(Invocation *invocation) {
  return call_push(invocation->thread, CALL_QUIET, invocation, invocation_name(invocation), frame_current());
}

static inline void pop_quiet(Invocation *invocation) {
  if (call_reopen(invocation->thread, invocation)) call_pop(invocation->thread);
}

/* If set, it is called in place of each hook, and has to run that. */
extern PyObject *(*around_hooks)(Invocation *invocation);

/* (function, args, kwargs), with which Python can make the same call. */
PyObject *invocation_as_python(const Invocation *invocation);

/* `target` is a function, a method or attribute descriptor, or an object with a vectorcall of its own.
 * False if it is none of these. */
bool wrap_object(PyObject *target, const Hook *hook, const char *name);
/* Wraps `__new__`, which is called as `__call__` is. */
bool wrap_new(PyTypeObject *type, const Hook *hook, const char *name);
/* Wraps `__call__` or `__setitem__` of a type and of the subclasses that inherit it. */
bool wrap_slot(PyTypeObject *type, CallStyle style, const Hook *hook, const char *name);
