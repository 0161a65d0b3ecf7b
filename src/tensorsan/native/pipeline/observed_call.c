#include <Python.h>

#include "pipeline/observed_call.h"

#include "base/process.h"
#include "call/as_python.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "call/operators.h"
#include "context/forward.h"
#include "context/torch_state.h"
#include "detect/mutation/step.h"
#include "log/verdict.h"
#include "memory/arena.h"
#include "pipeline/foreign_call.h"
#include "pipeline/operator_call.h"
#include "pipeline/refusals.h"

static PyObject *operator_as_python(const Call *call, const void *source) {
  const Values *inputs = source;
  return Py_BuildValue("ssNK", call->op->name, call->op->overload, values_as_python(*inputs),
                       (unsigned long long)(uintptr_t)inputs->start);
}

static void foreign_start(Thread *thread, Call *call, Values inputs) {
  ForeignCall *foreign = foreign_open(call, ROUTE_OPERATOR);
  foreign->as_python = operator_as_python;
  foreign->source = &inputs;
  operands_list_inputs(call, inputs);
  FOR_ITEMS (item, inputs)
    if (item->tag == torch_layout.tag_int) numbers_add(&foreign->numbers, item->integer);
  foreign_call_start(thread, call);
}

static void foreign_end(Thread *thread, Call *call, Values outputs) {
  ForeignCall *foreign = foreign_of(call);
  operands_list_outputs(call, outputs);
  foreign->returned_nothing = outputs.start == outputs.end;
  foreign->raised = foreign->returned_nothing && torch_is_raising();
  if (!foreign->returned_nothing && outputs.start->tag == torch_layout.tag_double)
    foreign->returned_float = outputs.start->real;
  foreign_call_end(thread, call, NULL);
}

Call *observed_call_open(Thread *thread, Frame frame, const Operator *op, const void *key, Values inputs,
                         int64_t sequence) {
  Call *top = call_top(thread), *parent = top && top->frame == frame ? top : NULL;
  if (top && top->kind == CALL_FOREIGN && !top->interpreted && (!parent || op->flags & OPERATOR_RESHAPES))
    foreign_of(top)->disturbed = true;
  /* An extension's operator that calls itself again, below autograd, is still one call. */
  if (parent && parent->op == op && parent->kind == CALL_FOREIGN) return NULL;
  /* A __torch_dispatch__ may do anything or nothing with the arguments. What it does run is observed in turn. */
  CallKind kind = values_go_to_python(inputs)    ? CALL_QUIET
                  : op->flags & OPERATOR_FOREIGN ? CALL_FOREIGN
                                                 : CALL_OPERATOR;
  Call *call = call_push(thread, kind, key, op->name, frame);
  if (!call) return NULL;
  call->op = op;
  call->moves_storage = op->flags & OPERATOR_RESHAPES;
  if (sequence >= 0) forward_note(thread, sequence, call_site(call));
  if (kind == CALL_FOREIGN) foreign_start(thread, call, inputs);
  if (op->flags & OPERATOR_REFUSES) refusal_start(call, inputs);
  if (kind == CALL_OPERATOR) operator_call_start(thread, call, inputs);
  return call;
}

void observed_call_close(Thread *thread, const void *key, Values outputs) {
  Call *call = call_reopen(thread, key);
  if (!call) return;
  if (call->kind == CALL_FOREIGN) foreign_end(thread, call, outputs);
  if (call->kind == CALL_OPERATOR) operator_call_end(thread, call, outputs);
  if (call->kind == CALL_OPERATOR && call->op->flags & OPERATOR_REFUSES) refusal_end(thread, call);
  if (call->kind == CALL_NODE && is_sandboxed && torch_is_raising()) step_raised(thread, call);
  call_pop(thread);
  arena_close_guards();
  if (thread->pending && !call_running(thread, frame_current())) verdict_settle_soon(thread);
}
