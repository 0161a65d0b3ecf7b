#include "operands.h"

#include "flags.h"
#include "shadow.h"
#include "torch_state.h"

bool flow_read_tensor(const TensorImpl *tensor, View *view, Block **block) {
  if (tensor_read(tensor, view) != TENSOR_PLAIN || !view_fits(view)) return false;
  if (!(*block = arena_find_live(view->base))) return !arena_find(view->base);
  view->storage_bytes = LESSER(view->storage_bytes, (size_t)((*block)->data + (*block)->size - view->base));
  return view_fits(view);
}

static Operand *add_operand(Flow *flow) {
  if (flow->count == flow->capacity) {
    Operand *more = realloc(flow->operands, (size_t)(2 * flow->capacity + 8) * sizeof *more);
    if (!more) return NULL;
    flow->operands = more;
    flow->capacity = 2 * flow->capacity + 8;
  }
  return &flow->operands[flow->count++];
}

static void add_tensor(Flow *flow, const Operator *operator, const TensorImpl *tensor, int position, Use use) {
  View view;
  Block *block;
  if (use == USE_METADATA || tensor_read(tensor, &view) == TENSOR_UNDEFINED) return;
  bool is_readable = flow_read_tensor(tensor, &view, &block);
  /* Schemas do not say that running statistics are written. */
  if (operator->flags & OPERATOR_CHANGES_SAVED && use == USE_READ &&
      starts_with(operator_argument_name(operator, position), "running_"))
    use = USE_UPDATE;
  if (is_readable && block && use == USE_UNKNOWN) shadow_drop(block);
  Operand *operand = is_readable && use != USE_UNKNOWN ? add_operand(flow) : NULL;
  flow->has_all &= operand && FIELD_AT(int64_t, tensor, tensor_sizes) == view.ndim;
  if (!operand) return;
  operand->view = view;
  operand->block = block_ref(block);
  operand->use = use;
  operand->position = position;
  operand->is_index = operator->positions >> position & 1;
  operand->is_suspect = false;
  operand->is_parameter = use == USE_UPDATE && !has_mark(block) && torch_is_updating_parameter(tensor);
  operand->bad.extent = EXTENT_NONE;
  operand->bad.flags.data = operand->bad.flags.base = NULL;
}

Flow *flow_open(Call *call, Values inputs) {
  if (!call->flow && !(call->flow = calloc(1, sizeof(Flow)))) return NULL;
  Flow *flow = call->flow;
  flags_free(&flow->flags);
  flow->count = 0;
  flow->has_all = true;
  flow->has_sought_source = flow->has_sought_others = false;
  for (int position = 0; position < inputs.end - inputs.start; position++) {
    Values items = value_items(&inputs.start[position]);
    for (const Value *item = items.start; item < items.end; item++)
      if (value_is_tensor(item))
        add_tensor(flow, call->operator, item->pointer, position, operator_use(call->operator, inputs, position));
  }
  return flow;
}

bool operand_is_added_to(const Operator *operator, const Operand *operand) {
  return operator->flags & OPERATOR_ADDS && operand->use == USE_ACCUMULATE &&
         span_bytes(view_span(&operand->view)) <= ACCUMULATOR_BYTES;
}

bool operand_holds_nans(const Operand *operand) {
  const Block *block = operand->is_suspect ? block_if_live(operand->block) : NULL;
  return block && poison_is_nan(block, &operand->view);
}

const Operand *flow_source(Flow *flow, bool is_certain) {
  if (flow->has_sought_source) return flow->source;
  int candidates = 0;
  FOR_OPERANDS (operand, flow) candidates += operand_holds_nans(operand);
  flow->has_sought_source = true;
  FOR_OPERANDS (operand, flow) {
    if (!operand_holds_nans(operand)) continue;
    if (!(is_certain && !--candidates) && !poison_is_in(operand->block.block, &operand->view)) continue;
    flow->source_mark = operand->block.block->life.poison.mark;
    return flow->source = operand;
  }
  return flow->source = NULL;
}

bool flow_has_other_nans(Flow *flow, bool is_before) {
  if (flow->has_sought_others) return flow->has_other_nans;
  flow->has_sought_others = true;
  FOR_OPERANDS (operand, flow) {
    if (operand->use == USE_OVERWRITE || !dtype_has_nans(operand->view.dtype)) continue;
    bool is_readable = block_if_live(operand->block) || (is_before && !operand->block.block);
    if (!is_readable || nans_in(&operand->view) & ~NAN_OWN) return flow->has_other_nans = true;
  }
  return flow->has_other_nans = false;
}
