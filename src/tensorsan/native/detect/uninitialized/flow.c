#include "detect/uninitialized/flow.h"

#include <stdlib.h>

#include "base/flags.h"
#include "base/nans.h"
#include "call/operands.h"
#include "context/torch_state.h"
#include "detect/uninitialized/shadow.h"

static Input *add_input(Flow *flow) {
  if (flow->count == flow->capacity) {
    Input *more = realloc(flow->inputs, (size_t)(2 * flow->capacity + 8) * sizeof *more);
    if (!more) return NULL;
    flow->inputs = more;
    flow->capacity = 2 * flow->capacity + 8;
  }
  return &flow->inputs[flow->count++];
}

static void add_operand(Flow *flow, const Operator *op, const Operand *operand) {
  Block *block = operand->block.block;
  Use use = operand->use;
  bool is_readable = operand_is_on_host(operand) && operand->condition == OPERAND_SOUND;
  /* Schemas do not say that running statistics are written. */
  if (op->flags & OPERATOR_CHANGES_SAVED && use == USE_READ && starts_with(operand->name, "running_")) use = USE_UPDATE;
  if (is_readable && block && use == USE_UNKNOWN) shadow_drop(block);
  Input *input = is_readable && use != USE_UNKNOWN ? add_input(flow) : NULL;
  flow->has_all &= input && tensor_ndim(operand->tensor) == operand->view.ndim;
  if (!input) return;
  *input = (Input){operand, block, &operand->view, use, .is_index = op->positions >> operand->position & 1};
  input->is_parameter = use == USE_UPDATE && !has_mark(block) && torch_is_updating_parameter(operand->tensor);
}

void flow_list_inputs(Flow *flow, const Call *call) {
  flags_free(&flow->flags);
  flow->count = 0;
  flow->has_all = !call->inputs.has_other_tensors && !call->inputs.is_incomplete;
  flow->has_sought_source = flow->has_sought_others = false;
  FOR_OPERANDS (operand, &call->inputs)
    if (operand->use != USE_METADATA) add_operand(flow, call->op, operand);
}

bool input_covers_block(const Input *input) {
  return input->view->storage_bytes == input->block->size && view_covers_storage(input->view);
}

bool input_is_added_to(const Operator *op, const Input *input) {
  return op->flags & OPERATOR_ADDS && input->use == USE_ACCUMULATE &&
         span_bytes(view_span(input->view)) <= ACCUMULATOR_BYTES;
}

bool input_holds_nans(const Input *input) {
  const Block *block = input->is_suspect ? block_if_live(input->operand->block) : NULL;
  return block && uninit_is_nan(block, input->view);
}

bool input_defuse(Thread *thread, const Input *input, const Bad *bad) {
  if (!uninit_defuse(thread, input->block, input->view)) return false;
  View flags = bad->flags;
  if (flags.data && !input->block->allocation.escape && view_broadcast(&flags, input->view))
    shadow_write(input->block, input->view, &flags, bad->mark);
  return true;
}

const Input *flow_source(Flow *flow, bool is_certain) {
  if (flow->has_sought_source) return flow->source;
  int candidates = 0;
  FOR_INPUTS (input, flow) candidates += input_holds_nans(input);
  flow->has_sought_source = true;
  flow->source = NULL;
  FOR_INPUTS (input, flow) {
    if (!input_holds_nans(input)) continue;
    candidates--;
    bool must_be_it = is_certain && !candidates;
    if (!must_be_it && !uninit_is_in(input->block, input->view)) continue;
    flow->source_mark = uninit_of(input->block)->mark;
    flow->source = input;
    break;
  }
  return flow->source;
}

bool flow_has_other_nans(Flow *flow, bool is_before) {
  if (flow->has_sought_others) return flow->has_other_nans;
  flow->has_sought_others = true;
  flow->has_other_nans = false;
  FOR_INPUTS (input, flow) {
    if (input->use == USE_OVERWRITE || !dtype_has_nans(input->view->dtype)) continue;
    bool is_readable = block_if_live(input->operand->block) || (is_before && !input->block);
    flow->has_other_nans = !is_readable || nans_in(input->view) & ~NAN_OWN;
    if (flow->has_other_nans) break;
  }
  return flow->has_other_nans;
}
