#include "observer.h"

#include "abi.h"
#include "boundary.h"
#include "callback.h"
#include "device.h"
#include "device_flow.h"
#include "forward.h"
#include "kernels.h"
#include "metadata.h"
#include "patch.h"
#include "step.h"
#include "torch_state.h"
#include "verdict.h"

/* at::RecordFunctionCallback */
typedef struct {
  void *start, *end;
  double sampling;
  bool scopes[10], needs_inputs, needs_outputs, needs_ids;
} Subscription;

static ObserverMode mode;
static const Thread *prober;
static const char *(*record_name)(const void *);

static void probe(Thread *thread, const char *phase, const void *record) {
  PyGILState_STATE gil;
  if (thread != prober || !callback_enter(thread, &gil)) return;
  Py_XDECREF(callback("on_probe", "sK", phase, (unsigned long long)(uintptr_t)record));
  callback_leave(thread, gil);
}

static Values inputs_of(const void *record) {
  const Value *start = FIELD_AT(const Value *, record, record_inputs);
  return (Values){start, start + (&FIELD_AT(size_t, record, record_inputs))[1]};
}

static void add_tensors(Arguments *arguments, Values values, const Operator *operator) {
  for (int position = 0; position < values.end - values.start; position++) {
    Values items = value_items(&values.start[position]);
    for (const Value *item = items.start; item < items.end; item++) {
      Argument *argument =
          value_is_tensor(item) ? arguments_add_tensor(arguments, item->pointer, operator ? position : -1) : NULL;
      if (argument && operator && position < operator->count)
        argument->read_only = operator->uses[position] == USE_READ;
      if (item->tag == torch_layout.tag_int) arguments_add_number(arguments, item->integer);
    }
  }
}

static void foreign_start(Thread *thread, Call *call, Values inputs) {
  if (!boundary_open(call)) return;
  add_tensors(&call->boundary->arguments, inputs, call->operator);
  boundary_before(thread, call, (Origin){.values = &inputs, .route = "operator"});
}

static void foreign_end(Thread *thread, Call *call, Values outputs) {
  if (!call->boundary) return;
  add_tensors(&call->boundary->results, outputs, NULL);
  call->boundary->no_result = outputs.start == outputs.end;
  call->boundary->raised = call->boundary->no_result && torch_is_raising();
  if (!call->boundary->no_result && outputs.start->tag == torch_layout.tag_double)
    call->boundary->number = outputs.start->real;
  boundary_after(thread, call);
}

void observer_start(const void *record) {
  Thread *thread = mode == OBSERVER_OFF ? NULL : thread_current();
  if (!thread || thread->muted) return;
  if (mode == OBSERVER_PROBING) return probe(thread, "start", record);
  Frame frame = frame_current();
  Call *top = call_top(thread), *parent = top && top->frame == frame ? top : NULL;
  if (parent && parent->opaque) return;

  int64_t sequence = FIELD_AT(int64_t, record, record_sequence);
  /* The record holds either a schema or a plain label, whose first word is then the name itself. */
  const char *name = record_name(record), *schema = FIELD_AT(const char *, record, record_schema);
  const Operator *operator = schema == name ? NULL : operator_find(thread, schema);
  /* One that could not be described, as on a GPU's backward thread, still writes to memory. */
  if (!operator && schema != name && !frame && device && call_push(thread, CALL_QUIET, record, name, frame))
    device->unknown_operator();
  if (!operator) { /* A custom autograd function announces itself like this, but so does each step of backward. */
    if (sequence >= 0 && !starts_with(name, "autograd::")) forward_note(thread, sequence, site_of_user(frame));
    return;
  }
  if (top && top->kind == CALL_FOREIGN && top->boundary && !top->interpreted &&
      (!parent || operator->flags & OPERATOR_RESHAPES))
    top->boundary->disturbed = true;
  /* An extension's operator that calls itself again, below autograd, is still one call. */
  if (parent && parent->operator == operator && parent->kind == CALL_FOREIGN) return;
  /* A __torch_dispatch__ may do anything or nothing with the arguments. What it does run is observed in turn. */
  Values inputs = inputs_of(record);
  CallKind kind = values_go_to_python(inputs)          ? CALL_QUIET
                  : operator->flags & OPERATOR_FOREIGN ? CALL_FOREIGN
                                                       : CALL_OPERATOR;
  Call *call = call_push(thread, kind, record, operator->name, frame);
  if (!call) return;
  call->operator = operator;
  if (sequence >= 0) forward_note(thread, sequence, call_site(call));
  if (kind == CALL_QUIET) return;
  (call->kind == CALL_FOREIGN ? foreign_start : kernel_start)(thread, call, inputs);
  if (device) device_operator_start(call, inputs);
  if (device && kind == CALL_OPERATOR) device_flow_start(thread, call, inputs);
}

static void observer_end(const void *record, void *context) {
  (void)context;
  Thread *thread = mode == OBSERVER_OFF ? NULL : thread_if_known();
  if (!thread || thread->muted) return;
  if (mode == OBSERVER_PROBING) return probe(thread, "end", record);
  Call *call = call_reopen(thread, record);
  if (!call) return;
  if (call->operator && call->kind != CALL_QUIET) {
    Values outputs = FIELD_AT(Values, record, record_outputs);
    /* Even a view of a released storage may be refused, with an error that says nothing of the cause. */
    if (call->misfit_storage && torch_is_raising())
      metadata_report(call->misfit_storage, &call->outsider, false, DEVICE_HOST);
    if (device) device_operator_end(thread, call, outputs);
    if (device && call->kind == CALL_OPERATOR) device_flow_end(call, outputs);
    (call->kind == CALL_FOREIGN ? foreign_end : kernel_end)(thread, call, outputs);
  }
  if (call->kind == CALL_NODE && settings.sandboxed && torch_is_raising()) step_raised(thread, call);
  call_pop(thread);
  arena_close_guards();
  if (thread->pending && !call_running(thread, frame_current())) verdict_settle_soon(thread);
}

void observer_node_start(const void *record) {
  Thread *thread = mode == OBSERVER_ON ? thread_current() : NULL;
  Call *call =
      thread && !thread->muted ? call_push(thread, CALL_NODE, record, record_name(record), frame_current()) : NULL;
  if (!call) return;
  call->sequence = FIELD_AT(int64_t, record, record_sequence);
  call->is_extensions = starts_with(call->name, "torch::autograd::CppNode<");
}

static bool subscribe(void) {
  uint64_t (*add)(Subscription) =
      patch_symbol("libtorch_cpu.so", "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  record_name = patch_symbol("libtorch_cpu.so", "_ZNK2at14RecordFunction4nameEv");
  torch_state_init();
  if (!add || !record_name) return false;
  add((Subscription){abi_operator_start, observer_end, 1.0, {[0] = true}, true, true, false});
  /* Without their inputs: another reference to a gradient would keep autograd from reusing its memory. */
  add((Subscription){abi_node_start, observer_end, 1.0, {[1] = true}, false, false, false});
  return true;
}

bool observer_set_mode(ObserverMode wanted) {
  static bool subscribed;
  if (wanted != OBSERVER_OFF && !subscribed && !(subscribed = subscribe())) return false;
  prober = thread_current();
  mode = wanted;
  return true;
}
