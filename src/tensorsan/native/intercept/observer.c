#include "intercept/observer.h"

#include "base/process.h"
#include "call/device.h"
#include "call/operators.h"
#include "context/callback.h"
#include "context/forward.h"
#include "context/torch_state.h"
#include "intercept/abi.h"
#include "intercept/boxing/large_scalars.h"
#include "intercept/boxing/subscribers.h"
#include "intercept/direct/direct.h"
#include "os/patch.h"
#include "pipeline/observed_call.h"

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
  Call *call = observed_call_open(thread, frame, op, record, inputs, sequence);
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
  observed_call_close(thread, record, outputs);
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

bool observer_set_mode(ObserverMode wanted) {
  static bool subscribed;
  if (subscribed && (wanted == OBSERVER_OFF) != (mode == OBSERVER_OFF)) pause_subscriptions(wanted == OBSERVER_OFF);
  if (wanted != OBSERVER_OFF && !subscribed) subscribed = subscribe();
  if (wanted != OBSERVER_OFF && !subscribed) return false;
  if (wanted == OBSERVER_ON && !torch_layout.boxes_unsigned) large_scalars_install();
  prober = thread_current();
  mode = wanted;
  direct_switch(wanted == OBSERVER_ON);
  return true;
}
