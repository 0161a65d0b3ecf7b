#include <Python.h>

#include "intercept/observer.h"

#include "base/process.h"
#include "call/as_python.h"
#include "call/device.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "call/operators.h"
#include "context/callback.h"
#include "context/forward.h"
#include "context/torch_state.h"
#include "detect/mutation/step.h"
#include "intercept/abi.h"
#include "intercept/boxing/large_scalars.h"
#include "intercept/boxing/subscribers.h"
#include "intercept/direct/direct.h"
#include "log/verdict.h"
#include "memory/arena.h"
#include "os/patch.h"
#include "pipeline/foreign_call.h"
#include "pipeline/operator_call.h"
#include "pipeline/refusals.h"

/* at::RecordFunctionCallback */
typedef struct {
  void *start, *end;
  double sampling;
  bool scopes[10], needs_inputs, needs_outputs, needs_ids;
} Subscription;

static ObserverMode mode;
static uint64_t subscriptions[2];
static const Thread *prober;
static const char *(*record_name)(const void *);

static void probe(Thread *thread, const char *phase, const void *record) {
  if (thread == prober) callback_ask(thread, 0, "on_probe", "sK", phase, (unsigned long long)(uintptr_t)record);
}

static Values inputs_of(const void *record) {
  const Value *start = FIELD_AT(const Value *, record, record_inputs);
  return (Values){start, start + (&FIELD_AT(size_t, record, record_inputs))[1]};
}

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

Call *observer_open(Thread *thread, Frame frame, const Operator *op, const void *key, Values inputs, int64_t sequence) {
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

void observer_close(Thread *thread, const void *key, Values outputs) {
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

void observer_start(const void *record) {
  Thread *thread = mode == OBSERVER_OFF ? NULL : thread_current();
  if (!thread || thread->muted) return;
  if (mode == OBSERVER_PROBING) return probe(thread, "start", record);
  Frame frame = frame_current();
  if (call_is_inside_opaque(thread, frame)) return;

  int64_t sequence = FIELD_AT(int64_t, record, record_sequence);
  /* The record holds either a schema or a plain label, whose first word is then the name itself. */
  const char *name = record_name(record), *schema = FIELD_AT(const char *, record, record_schema);
  const Operator *op = schema == name ? NULL : operator_find(thread, schema);
  /* One that could not be described, as on a GPU's backward thread, still writes to memory. */
  if (!op && schema != name && !frame && backend && call_push(thread, CALL_QUIET, record, name, frame))
    backend->unknown_operator();
  if (!op) { /* A custom autograd function announces itself like this, but so does each step of backward. */
    if (starts_with(name, "autograd::")) {
      if (!thread->engine.key) thread->engine.key = record;
      thread->engine.sequence = sequence;
    } else if (sequence >= 0) {
      forward_note(thread, sequence, site_of_user(frame));
    }
    return;
  }
  Values inputs = inputs_of(record);
  direct_note_start(thread, op, record, inputs);
  Call *call = observer_open(thread, frame, op, record, inputs, sequence);
  if (call && call->kind == CALL_OPERATOR) large_scalars_check(thread, call, record);
}

/* The observer may have been turned off since the start, and a call that was opened must still be closed. */
static void observer_end(const void *record, void *context UNUSED) {
  Thread *thread = thread_if_known();
  if (!thread || thread->muted) return;
  if (mode == OBSERVER_PROBING) return probe(thread, "end", record);
  if (thread->engine.key == record) thread->engine.key = NULL;
  Values outputs = FIELD_AT(Values, record, record_outputs);
  direct_note_end(thread, record, outputs);
  observer_close(thread, record, outputs);
}

void observer_node_start(const void *record) {
  Thread *thread = mode == OBSERVER_ON ? thread_current() : NULL;
  Call *call =
      thread && !thread->muted ? call_push(thread, CALL_NODE, record, record_name(record), frame_current()) : NULL;
  if (!call) return;
  call->sequence = FIELD_AT(int64_t, record, record_sequence);
  call->is_extension_node = starts_with(call->name, "torch::autograd::CppNode<");
}

static bool subscribe(void) {
  uint64_t (*add)(Subscription) =
      patch_symbol("libtorch_cpu.so", "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  record_name = patch_symbol("libtorch_cpu.so", "_ZNK2at14RecordFunction4nameEv");
  torch_state_init();
  if (!add || !record_name) return false;
  subscriptions[0] = add((Subscription){abi_operator_start, observer_end, 1.0, {[0] = true}, true, true, false});
  /* Without their inputs: another reference to a gradient would keep autograd from reusing its memory. */
  subscriptions[1] = add((Subscription){abi_node_start, observer_end, 1.0, {[1] = true}, false, false, false});
  if (subscribers_install()) direct_install();
  return true;
}

/* torch boxes each operator's arguments for a subscriber, which would cost light mode much of its speed. */
static void pause_subscriptions(bool pauses) {
  void (*change)(uint64_t) =
      patch_symbol("libtorch_cpu.so", pauses ? "_ZN2at15disableCallbackEm" : "_ZN2at16reenableCallbackEm");
  for (size_t i = 0; change && i < COUNT(subscriptions); i++) change(subscriptions[i]);
}

bool observer_is_on(void) { return mode == OBSERVER_ON; }

bool observer_set_mode(ObserverMode wanted) {
  static bool subscribed;
  if (subscribed && (wanted == OBSERVER_OFF) != (mode == OBSERVER_OFF)) pause_subscriptions(wanted == OBSERVER_OFF);
  if (wanted != OBSERVER_OFF && !subscribed) subscribed = subscribe();
  if (wanted != OBSERVER_OFF && !subscribed) return false;
  if (wanted == OBSERVER_ON && !torch_layout.boxes_unsigned) large_scalars_install();
  prober = thread_current();
  mode = wanted;
  return true;
}
