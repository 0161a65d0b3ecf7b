#include "pipeline/operator_call.h"

#include "base/tally.h"
#include "call/device.h"
#include "call/operators.h"
#include "call/writers.h"
#include "detect/detector.h"
#include "pipeline/device_calls.h"

static unsigned what_it_has(const Call *call) {
  unsigned has = call->op->flags & (OPERATOR_RULE | OPERATOR_LAYOUT_RULE) ? HAS_RULE : 0;
  if (call->op->flags & (OPERATOR_GROWS | OPERATOR_READS_OUT)) has |= HAS_DATA;
  if (call->inputs.count && call->inputs.items->use == USE_METADATA) has |= HAS_VIEW;
  FOR_OPERANDS (operand, &call->inputs) {
    bool is_data = operand->use != USE_METADATA, is_on_host = operand_is_on_host(operand);
    has |= operand->may_write * HAS_WRITE | is_data * HAS_DATA | (operand->condition != OPERAND_SOUND) * HAS_BROKEN |
           (is_on_host & !operand->block.block & (is_data | call->moves_storage)) * HAS_NO_BLOCK |
           !is_on_host * HAS_DEVICE;
  }
  return has;
}

void operator_call_start(Thread *thread, Call *call, Values inputs) {
  unsigned flags = call->op->flags;
  if (tallies && !call_parent(thread, call)) tally_count(TALLY_OPERATOR);
  operands_list_inputs(call, inputs);
  /* A wrapper, such as vmap's, is unwrapped further in, and that is where its data is seen. */
  call->opaque = !call->inputs.has_other_tensors && !(flags & OPERATOR_COMPOSITE);
  if (flags & OPERATOR_ASYNCHRONOUS) {
    FOR_OPERANDS (operand, &call->inputs)
      if (operand->block.block) operand->block.block->reach.has_unseen_writers = true;
  }
  call->has = what_it_has(call);
  if (call->has & HAS_WRITE) writers_announce(thread, call);
  if (backend) device_operator_start(call, inputs);
  DETECT_OPERATOR(before_operator, thread, call, inputs);
}

void operator_call_end(Thread *thread, Call *call, Values outputs) {
  if (backend) device_operator_end(thread, call, outputs);
  DETECT_OPERATOR(after_operator, thread, call, outputs);

  /* A result is new if it was made in this call, or in the extension's call around it. */
  uint64_t outermost = call_outermost(thread, call->frame)->serial;
  if (thread->last_made_in < outermost) return; /* It made views, or worked in place. */
  FOR_OPERANDS (result, operator_outputs(call, outputs)) {
    Block *block = result->block.block;
    if (!block || block->allocation.made_in != outermost || result->condition != OPERAND_SOUND) continue;
    /* Reports show the shape that the program sees, and not one from along the way. */
    if (!call_parent(thread, call)) block->allocation.dtype = NULL;
    block_describe(block, &result->view);
    DETECT(on_new_result, thread, call, result);
  }
}
