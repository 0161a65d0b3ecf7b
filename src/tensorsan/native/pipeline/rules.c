/* Runs the rules that Python has for a few of torch's operators. See rules/. */
#include <Python.h>

#include "call/as_python.h"
#include "call/operators.h"
#include "context/callback.h"
#include "detect/detector.h"

/* The operators and layouts that a rule which reads no data has passed. */
static _Atomic uint64_t passed[256];

static uint64_t hash_layouts(const Call *call) {
  uint64_t hash = mix_pointer(1, call->op);
  FOR_HOST_OPERANDS (operand, &call->inputs) hash = mix(hash, view_layout_hash(&operand->view));
  return hash;
}

static void before_operator(Thread *thread, Call *call, Values inputs) {
  const Operator *op = call->op;
  /* torch's derivatives get their indices from a forward call that has been checked. */
  const Call *parent = call_parent(thread, call);
  if (parent && parent->kind == CALL_NODE) return;
  uint64_t hash = op->flags & OPERATOR_LAYOUT_RULE ? hash_layouts(call) : 0;
  Gil gil;
  if ((hash && passed[hash % COUNT(passed)] == hash) || !callback_enter(thread, &gil)) return;
  PyObject *found = callback("on_operator", "ssN", op->name, op->overload, values_as_python(inputs));
  if (hash && found != Py_True) passed[hash % COUNT(passed)] = hash;
  Py_XDECREF(found);
  callback_leave(thread, gil);
}

DETECTOR(.order = ORDER_LAST, .needs_any = HAS_RULE, .before_operator = before_operator);
