/* Before an operator: what it is about to read, while the evidence is still there. */
#include "flow.h"

#include "causes.h"
#include "dependence.h"
#include "flags.h"
#include "harm.h"
#include "shadow.h"

static bool covers(const Block *block, const View *view) {
  return view->storage_bytes == block->size && view_covers_storage(view);
}

/* Returns whether there are any. */
static bool find_suspects(Thread *thread, const Operator *operator, Flow *flow) {
  bool any = false;
  FOR_OPERANDS (operand, flow) {
    Block *block = operand->block.block;
    Use use = operand->use;
    if (!has_mark(block)) continue;
    bool copies_all =
        operator->flags & (OPERATOR_POINTWISE | OPERATOR_REARRANGES) && !(operator->flags & OPERATOR_GATHERS);
    bool reads_all =
        computes_with_all(use) || operand_is_added_to(operator, operand) || (use == USE_MOVE && copies_all);
    bool is_source = reads_all || use == USE_MOVE || use == USE_SELECT;
    /* A copy of a buffer that was never touched is no reason to bring the buffer into memory. */
    bool fills = reads_all && (use != USE_MOVE || span_bytes(view_span(&operand->view)) <= ACCUMULATOR_BYTES);
    bool is_part = use == USE_OVERWRITE && !covers(block, &operand->view);
    poison_prepare(thread, block, &operand->view, fills ? POISON_TO_READ : is_part ? POISON_TO_WRITE : POISON_TO_WAIT);
    any |= operand->is_suspect = is_source && (poison_remains(block) || block->life.shadow);
  }
  return any;
}

/* Whether the pattern in this operand is about to be used in a way that no NaN will show. */
static bool needs_rules(const Operator *operator, const Operand *operand) {
  if (!computes_with_all(operand->use) && !operand_is_added_to(operator, operand)) return false;
  return !operand_holds_nans(operand) || operator->flags & (OPERATOR_DECIDES | OPERATOR_REJECTS_NAN);
}

static bool decides_size(const Operator *operator, const Operand *operand) {
  if (!(operator->flags & OPERATOR_SIZES)) return false;
  return operator->positions ? operand->is_index && operand->view.dtype->itemsize == 1 : !operand->position;
}

/* Our pattern would be out of range as an index, and refused as a probability, where fresh memory seldom is. */
static void defuse(Thread *thread, const Operator *operator, Operand *operand) {
  Block *block = operand->block.block;
  if (!operand->bad.has_pattern) return;
  bool is_probe = operator->flags & OPERATOR_REJECTS_NAN && operand->bad.extent == EXTENT_ALL;
  if (operand_holds_nans(operand) && !is_probe && !harm_is_under(FILE_VALIDATES)) return;
  View flags = operand->bad.flags;
  bool is_defused = poison_defuse(thread, block, &operand->view);
  if (is_defused && flags.data && !block->life.exposed_by && view_broadcast(&flags, &operand->view))
    shadow_write(block, &operand->view, &flags, operand->bad.mark);
}

static void apply_rules(Thread *thread, const Operator *operator, Flow *flow, Values inputs) {
  const Operand *first = NULL;
  FOR_OPERANDS (operand, flow) {
    if (!operand->is_suspect) continue;
    Block *block = operand->block.block;
    bool is_picked_from = !(operator->flags & OPERATOR_POINTWISE) && (size_t)view_numel(&operand->view) > MAX_FLAGS;
    if (is_picked_from && !needs_rules(operator, operand)) continue;
    operand->bad = poison_examine(block, &operand->view, needs_rules(operator, operand));
    if (!operand->bad.extent) continue;
    if (!first || (operand->bad.mark.cause && !first->bad.mark.cause)) first = operand;
    if (decides_size(operator, operand) || (operand->is_index && operand->view.dtype->itemsize > 1))
      harm_judge(thread, decides_size(operator, operand) ? HARM_SIZE : HARM_INDEX, operand->bad.mark,
                 operand->bad.extent, block, &operand->view);
  }
  if (!first) return;
  flow->flags = dependence_of_result(operator, flow, inputs);
  flow->flags_mark = first->bad.mark;
  if (flow->flags.data && first->use != USE_MOVE)
    flow->flags_mark = mark_computed(thread, first->bad.mark, first->block.block, &first->view);
  FOR_OPERANDS (operand, flow) {
    if (operand->bad.extent) defuse(thread, operator, operand);
    flags_free(&operand->bad.flags);
  }
}

static bool works_in_place(const Operator *operator, const Flow *flow) {
  FOR_OPERANDS (written, flow) {
    if (written->use == USE_UPDATE || operand_is_added_to(operator, written)) return true;
    if (written->use != USE_OVERWRITE || !has_mark(written->block.block)) continue;
    FOR_OPERANDS (operand, flow)
      if (operand->is_suspect && operand->block.block == written->block.block) return true;
  }
  return false;
}

/* An operator that works in place destroys the evidence. */
static void examine_updated(Thread *thread, const Operator *operator, Flow *flow) {
  const Operand *source = works_in_place(operator, flow) ? flow_source(flow, false) : NULL;
  if (!source) return;
  flow_has_other_nans(flow, true);
  if (computes_with_all(source->use))
    flow->source_mark = mark_computed(thread, flow->source_mark, source->block.block, &source->view);
}

/* Returns whether the end of the call has anything to do for them. */
static bool forget_overwritten(Flow *flow) {
  bool any = false;
  FOR_OPERANDS (operand, flow) {
    Block *block = operand->block.block;
    if (!has_mark(block) || !use_writes(operand->use)) continue;
    if (block->life.shadow) shadow_clear(block, &operand->view);
    if (operand->use == USE_OVERWRITE && covers(block, &operand->view)) block->life.poisoned_as = NULL;
    any |= block->life.shadow || operand->use == USE_ACCUMULATE;
  }
  return any;
}

static bool clear_suspects(Flow *flow) {
  FOR_OPERANDS (operand, flow) operand->is_suspect = false;
  return false;
}

/* A buffer equals its copy whatever their unwritten parts hold, so our NaNs must not make them differ. */
static bool are_copies(Thread *thread, const Operand *a, const Operand *b) {
  Block *blocks[] = {a->block.block, b->block.block};
  if (!blocks[0] || !blocks[1] || a->view.dtype != b->view.dtype) return false;
  for (int i = 0; i < 2; i++) { /* One that was saved and loaded has the pattern, and no mark. */
    const Block *other = blocks[!i];
    if (blocks[i]->life.shadow || (blocks[i]->life.poisoned_as && blocks[i]->life.poison.mark.cause)) return false;
    if (!blocks[i]->life.poisoned_as && other->life.poisoned_as)
      poison_mark(blocks[i], other->life.poisoned_as, other->life.poison.mark.origin);
  }
  View second = b->view;
  if (!view_broadcast(&second, &a->view)) return false;
  Cursor x = cursor_on(&a->view), y = cursor_on(&second);
  for (int64_t left = view_numel(&a->view); left--; cursor_next(&x), cursor_next(&y))
    if (memcmp(x.at, y.at, a->view.dtype->itemsize)) return false;
  if (!poison_is_nan(blocks[0], &a->view) || !poison_is_in(blocks[0], &a->view)) return true;
  bool is_defused = poison_defuse(thread, blocks[0], &a->view);
  return is_defused && (poison_defuse(thread, blocks[1], &b->view) || !poison_is_in(blocks[1], &b->view));
}

static void read_out(Thread *thread, Flow *flow) {
  Operand *first = flow->operands;
  if (flow->count == 2 && (first[0].is_suspect || first[1].is_suspect) && are_copies(thread, first, first + 1)) return;
  FOR_OPERANDS (operand, flow) {
    const View *view = &operand->view;
    bool is_nan = dtype_has_nans(view->dtype) && view_numel(view) == 1 && nans_in(view);
    if (operand->is_suspect || (is_nan && !harm_is_under(FILE_FORMATS)))
      harm_check(thread, HARM_READ_OUT, operand->block.block, view);
  }
}

bool flow_start(Thread *thread, Call *call, Values inputs) {
  const Operator *operator = call->operator;
  Flow *flow = operator->flags & OPERATOR_COMPOSITE ? NULL : flow_open(call, inputs);
  if (!flow) return false;
  bool has_suspects = find_suspects(thread, operator, flow);
  if (has_suspects && harm_is_under(FILE_FORMATS)) {
    /* Formatting takes a tensor apart with many operators, none of which is the program's use of it. */
    FOR_OPERANDS (operand, flow)
      if (operand->is_suspect) harm_check(thread, HARM_FORMATTED, operand->block.block, &operand->view);
    has_suspects = clear_suspects(flow);
  } else if (operator->flags & OPERATOR_READS_OUT) {
    /* `one_hot` and the like read values only to check them. */
    const Call *outermost = call_outermost(thread, call->frame);
    if (outermost->kind != CALL_OPERATOR || outermost->operator->flags & OPERATOR_READS_OUT) read_out(thread, flow);
    has_suspects = clear_suspects(flow);
  }
  if (has_suspects) {
    apply_rules(thread, operator, flow, inputs);
    examine_updated(thread, operator, flow);
  }
  return forget_overwritten(flow) || has_suspects;
}
