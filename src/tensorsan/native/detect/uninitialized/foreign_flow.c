#include "detect/uninitialized/foreign_flow.h"

#include "base/flags.h"
#include "base/nans.h"
#include "base/pattern.h"
#include "call/device.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "detect/uninitialized/causes.h"
#include "detect/uninitialized/device_flow.h"
#include "detect/uninitialized/harm.h"
#include "detect/uninitialized/shadow.h"

#define MAX_EXPECTED 8

/* What replays of a call have shown. */
typedef struct {
  uint64_t serial; /* Of the call that this is about. */
  Mark mark;
  bool of_number;
  int count;
  struct {
    const char *target;
    int index;
    View flags;
  } outputs[MAX_EXPECTED];
} Dependence;

CALL_STATE(Dependence, dependence_of)
/* A bit for each input that had the pattern before the call. */
CALL_STATE(uint64_t, had_pattern)

static Block *readable_block(const Operand *operand) {
  return operand_is_readable(operand) ? block_if_live(operand->block) : NULL;
}

void foreign_flow_start(Thread *thread, Call *call) {
  *had_pattern(call) = 0;
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    Block *block = readable_block(operand);
    if (!block) continue;
    if (!operand_is_read_only(operand)) shadow_drop(block);
    uninit_prepare(thread, block, &operand->view, FILL_FOR_FOREIGN_CODE);
    if (uninit_remains(block)) *had_pattern(call) |= input_bit(call, operand);
  }
}

static Dependence *expect(Thread *thread, const char *source) {
  Call *call = call_top(thread);
  if (!call || call->kind == CALL_OPERATOR || call->kind == CALL_NODE) return NULL;
  Dependence *dependence = dependence_of(call);
  if (dependence->serial == call->serial) return dependence;
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    const Block *block = operand->view.data == source ? readable_block(operand) : NULL;
    if (!block || !uninit_of(block)->dtype) continue;
    /* The frames of our own Python code hide that the call is running. */
    bool interpreted = call->interpreted;
    call->interpreted = true;
    *dependence = (Dependence){.serial = call->serial};
    call_focus(call, operand);
    dependence->mark = mark_computed(thread, uninit_of(block)->mark, block, &operand->view);
    call_focus(call, NULL);
    call->interpreted = interpreted;
    return dependence;
  }
  return NULL;
}

void foreign_flow_expect_number(Thread *thread, const char *source) {
  Dependence *dependence = expect(thread, source);
  if (dependence) dependence->of_number = true;
}

void foreign_flow_expect_elements(Thread *thread, const char *source, const char *target, int index, const char *flags,
                                  size_t count) {
  Dependence *dependence = expect(thread, source);
  if (!dependence || dependence->count == MAX_EXPECTED) return;
  View copy = flags_new(&(View){.ndim = 1, .sizes = {(int64_t)count}});
  if (!copy.data) return;
  memcpy(copy.data, flags, count);
  dependence->outputs[dependence->count].target = target;
  dependence->outputs[dependence->count].index = index;
  dependence->outputs[dependence->count++].flags = copy;
}

static const Operand *expected_output(const Call *call, const char *target, int index) {
  const Operands *list = target ? &call->inputs : &call->outputs;
  FOR_HOST_OPERANDS (operand, list)
    if (target ? operand->view.data == target : operand->form != FORM_ADDRESS && !index--) return operand;
  return NULL;
}

static void shadow_output(const Operand *output, const View *differing, Mark mark) {
  Block *block = output ? readable_block(output) : NULL;
  if (!block || view_numel(&output->view) != view_numel(differing)) return;
  View flags = flags_new(&output->view);
  if (!flags.data) return;
  if (uninit_is_nan(block, &output->view)) pattern_flag(&output->view, output->view.dtype, &flags);
  bool has_kept_nan = false; /* As a running maximum does, which nothing compares greater than. */
  for (size_t i = 0; i < flags.storage_bytes; i++) {
    has_kept_nan |= differing->data[i] && flags.data[i];
    flags.data[i] = differing->data[i] && !flags.data[i];
  }
  if (has_kept_nan) uninit_pass_on(block, &output->view, output->view.dtype, mark);
  shadow_write(block, &output->view, &flags, mark);
  flags_free(&flags);
}

static void apply_expected(Thread *thread, Call *call) {
  Dependence *dependence = dependence_of(call);
  if (dependence->serial != call->serial) return;
  for (int i = 0; i < dependence->count; i++) {
    shadow_output(expected_output(call, dependence->outputs[i].target, dependence->outputs[i].index),
                  &dependence->outputs[i].flags, dependence->mark);
    flags_free(&dependence->outputs[i].flags);
  }
  if (dependence->of_number && !foreign_of(call)->returned_nothing && dependence->mark.cause)
    harm_judge(thread, HARM_READ_OUT, dependence->mark, EXTENT_ALL, NULL, NULL);
}

/* Marks the output if the pattern of `source` has got into it. */
static void follow(Thread *thread, const Operand *source, const Operand *output) {
  Block *from = source->block.block, *to = operand_is_read_only(output) ? NULL : readable_block(output);
  const View *view = &output->view;
  const DType *own = uninit_of(from)->dtype;
  bool are_floats = own && dtype_has_nans(own) && dtype_has_nans(view->dtype);
  const DType *dtype = are_floats ? view->dtype : own;
  if (!to || !own || (!are_floats && view->dtype != own)) return;
  Mark mark = uninit_of(from)->mark;
  if (uninit_of(to)->dtype && uninit_of(to)->is_lazy && !uninit_scan_is_due(to)) return;
  /* Where NumPy can see it, the pattern is quiet from the start. */
  bool is_quiet = block_is_seen_by_numpy(to);
  if (to == from && (mark.cause || is_quiet)) return;
  bool is_computed = pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED);
  if (is_computed && to != from && uninit_of(to)->dtype && (is_quiet || uninit_of(to)->mark.cause) && !mark.cause)
    return; /* They may be its own. */
  if (is_computed)
    uninit_pass_on(to, view, dtype, mark_computed(thread, mark, from, &source->view));
  else if (!uninit_of(to)->dtype && pattern_find(view, view_span(view), dtype, PATTERN_UNTOUCHED))
    uninit_pass_on(to, view, dtype, mark);
  if (to != from && uninit_of(to)->dtype) uninit_of(from)->has_copies = uninit_of(to)->has_copies = true;
}

void foreign_flow_end(Thread *thread, Call *call) {
  /* An output that the call has filled is the common case, and ends here after one search. */
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    Block *block = *had_pattern(call) & input_bit(call, operand) ? readable_block(operand) : NULL;
    if (!block || !uninit_remains(block)) continue;
    call_focus(call, operand);
    FOR_HOST_OPERANDS (output, &call->inputs) follow(thread, operand, output);
    FOR_HOST_OPERANDS (output, &call->outputs) follow(thread, operand, output);
    if (nan_is_own(foreign_of(call)->returned_float) && !foreign_of(call)->returned_nothing &&
        uninit_is_in(block, &operand->view))
      harm_judge(thread, HARM_READ_OUT, mark_computed(thread, uninit_of(block)->mark, block, &operand->view),
                 EXTENT_ALL, block, &operand->view);
  }
  call_focus(call, NULL);
  FOR_HOST_OPERANDS (result, &call->outputs)
    if (readable_block(result) && uninit_remains(result->block.block)) follow(thread, result, result);
  apply_expected(thread, call);
  if (backend) device_flow_after_foreign_call(thread, call);
}

void generated_flow_start(Thread *thread, Call *call) {
  bool any = false;
  FOR_HOST_OPERANDS (operand, &call->inputs) any |= has_mark(operand->block.block);
  if (!any) return;
  foreign_flow_start(thread, call);
  foreign_of(call)->meets_pattern = *had_pattern(call);
  if (!foreign_of(call)->meets_pattern) return;
  FOR_HOST_OPERANDS (operand, &call->inputs) foreign_take_digest(call, operand);
}

/* Vector code for a maximum, and so for a ReLU, makes NaNs of its own from ours. */
static void restore_payloads(const Call *call) {
  bool reads_pattern = false;
  uint64_t outputs = 0;
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    const Block *block = dtype_has_nans(operand->view.dtype) ? readable_block(operand) : NULL;
    if (!block) continue;
    if (foreign_has_changed(call, operand))
      outputs |= input_bit(call, operand);
    else if (*had_pattern(call) & input_bit(call, operand))
      reads_pattern |= uninit_is_in(block, &operand->view);
  }
  if (!reads_pattern) return;
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (outputs & input_bit(call, operand)) nans_replace(&operand->view, NAN_OTHER, NAN_COMPUTED);
}

void generated_flow_end(Thread *thread, Call *call) {
  if (!foreign_of(call)->meets_pattern) return;
  restore_payloads(call);
  foreign_flow_end(thread, call);
}
