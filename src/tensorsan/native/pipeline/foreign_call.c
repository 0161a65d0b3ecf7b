#include "pipeline/foreign_call.h"

#include "base/tally.h"
#include "call/device.h"
#include "call/escapes.h"
#include "call/foreign.h"
#include "call/sampling.h"
#include "call/writers.h"
#include "detect/detector.h"
#include "pipeline/device_calls.h"
#include "pipeline/inspection.h"

#define DETECT_FOREIGN(hook, thread, call) \
  FOR_DETECTORS (each, hook)               \
    if ((*each)->in_light_mode || !foreign_of(call)->is_light) (*each)->hook(thread, call)

static bool is_given_to_enclosing_operator(const Thread *thread, const Call *call, const View *view) {
  for (const Call *outer = thread->stack; outer < call; outer++) {
    if (outer->kind != CALL_FOREIGN || !outer->op) continue;
    FOR_OPERANDS (given, &outer->inputs)
      if (view_equal(&given->view, view)) return true;
  }
  return false;
}

/* From now on foreign code knows of this view, and may use it in any later call. */
static void note_given(Thread *thread, Call *call, const Operand *operand, bool keeps_earlier_escape) {
  Block *block = operand->block.block;
  const Allocation *allocation = &block->allocation;
  if (!operand->is_whole_block) block_describe(block, &operand->view);
  block->reach.given = span_around(block->reach.given, view_span(&operand->view));
  if (keeps_earlier_escape && allocation->escape)
    escape_record(thread, block, allocation->escape, allocation->escaped);
  else
    escape_record(thread, block, ESCAPE_CALL, call_place(call));
}

void foreign_call_start(Thread *thread, Call *call) {
  Route route = foreign_of(call)->route;
  tally(route == ROUTE_INTERPRETER ? TALLY_LAUNCH : TALLY_NATIVE_CALL);
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    if (operand->form == FORM_ARRAY && Route_passes_only_addresses[route]) operand->has_extent = false;
    if (!operand->has_extent) operand->has_extent = is_given_to_enclosing_operator(thread, call, &operand->view);
    if (!operand->block.block) continue;
    /* For a raw address, the line that took it says more than this one. */
    note_given(thread, call, operand, operand->form == FORM_ADDRESS);
    if (operand->form == FORM_ADDRESS) operand->block.block->reach.address_pending = false;
  }
  writers_announce(thread, call);
  DETECT_FOREIGN(before_replays, thread, call);
  if (sampling_is_due(call)) inspect_call(thread, call);
  if (!foreign_of(call)->is_light) writers_look(thread, call);
  DETECT_FOREIGN(before_foreign, thread, call);
  if (route != ROUTE_OPERATOR) thread->foreign_calls++;
  if (backend) device_foreign_start(thread, call);
}

void foreign_call_end(Thread *thread, Call *call, PyObject *result) {
  if (backend) device_foreign_end(call, result);
  arena_close_guards();
  FOR_OPERANDS (output, &call->outputs)
    if (output->form != FORM_ADDRESS && block_if_live(output->block)) note_given(thread, call, output, true);
  DETECT_FOREIGN(after_foreign, thread, call);
}

void generated_call_start(Thread *thread, Call *call) {
  tally(TALLY_COMPILED_KERNEL);
  FOR_OPERANDS (operand, &call->inputs) {
    Block *block = operand->block.block;
    if (!block) continue;
    block_describe(block, &operand->view); /* Inductor allocates without an operator. */
    DETECT(on_read, thread, block, &operand->view, READ_BY_TORCH);
  }
  writers_announce(thread, call);
  DETECT_FOREIGN(before_generated, thread, call);
  bool may_replay = foreign_of(call)->meets_pattern && call->inputs.count <= MAX_FOREIGN_OPERANDS;
  if (may_replay && sampling_is_due(call)) inspect_call(thread, call);
}

void generated_call_end(Thread *thread, Call *call) {
  arena_close_guards();
  DETECT_FOREIGN(after_generated, thread, call);
}
