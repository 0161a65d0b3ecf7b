/* After an operator: marks the results that bad values have got into. */
#include "flow.h"

#include "causes.h"
#include "dependence.h"
#include "flags.h"
#include "harm.h"
#include "pattern.h"
#include "shadow.h"
#include "torch_state.h"

#define KNOWN_ARITHMETIC (OPERATOR_POINTWISE | OPERATOR_REDUCES | OPERATOR_MIXES)

typedef struct {
  Block *block;
  View view;
  const Operand *operand; /* If it was an argument. */
} Target;

static bool is_patched(const Operator *operator, const Target *target) {
  return target->operand && !writes_all(target->operand->use) && !operand_is_added_to(operator, target->operand);
}

static bool keeps_bits(const Operator *operator, const Flow *flow, const DType *dtype) {
  if (operator->flags & OPERATOR_ADDS) return false;
  FOR_OPERANDS (operand, flow)
    if (operand_holds_nans(operand) && (computes_with_all(operand->use) || operand->view.dtype != dtype)) return false;
  return true;
}

/* Many kernels return a NaN of their own for a NaN. Ours take the place of those, so that the trail goes on. */
static NanSorts restore_payload(const Operator *operator, Flow *flow, const Target *target, NanSorts found) {
  if (!(found & ~NAN_OWN) || keeps_bits(operator, flow, target->view.dtype)) return found;
  if (!flow_source(flow, false) || flow_has_other_nans(flow, false)) return found;
  NanSorts sort = flow->source->use == USE_MOVE && !flow->source_mark.cause ? NAN_UNTOUCHED : NAN_COMPUTED;
  /* Where the payload does get through, a default NaN is one that the kernel has made from sound values. */
  nans_replace(&target->view, found & NAN_COMPUTED ? NAN_OTHER : NAN_OTHER | NAN_DEFAULT, sort);
  return found | sort;
}

static void pass_nans(Thread *thread, const Operator *operator, Flow *flow, const Target *target) {
  bool any = false;
  FOR_OPERANDS (operand, flow) any |= operand_holds_nans(operand);
  if (!dtype_has_nans(target->view.dtype) || !(any || (flow->has_sought_source && flow->source))) return;
  /* A tensor of which only a part is written may be huge, so there the source is searched in its place. */
  NanSorts found =
      is_patched(operator, target) ? NAN_UNTOUCHED : restore_payload(operator, flow, target, nans_in(&target->view));
  const Operand *source = found & NAN_OWN ? flow_source(flow, !is_patched(operator, target)) : NULL;
  if (!source) return;
  Mark mark = flow->source_mark;
  bool is_computed = computes_with_all(source->use) && operator->flags & KNOWN_ARITHMETIC;
  if (source->use != USE_MOVE && (is_computed || found & NAN_COMPUTED || operator->flags & OPERATOR_ADDS))
    mark = mark_computed(thread, mark, block_if_live(source->block), &source->view);
  else if (!mark.cause && found & NAN_COMPUTED && source->view.dtype != target->view.dtype)
    nans_replace(&target->view, NAN_COMPUTED, NAN_UNTOUCHED); /* A conversion makes them quiet, and is only a copy. */
  poison_pass_on(target->block, &target->view, target->view.dtype, mark);
  if (target->operand && target->operand->is_parameter && !call_enclosing(thread, CALL_NODE))
    harm_check(thread, HARM_PARAMETER, target->block, &target->view);
}

/* The patterns of integers, and of anything that is copied as bytes. */
static void pass_copies(Flow *flow, const Target *target) {
  FOR_OPERANDS (operand, flow) {
    Block *source = operand->is_suspect && !operand_holds_nans(operand) ? block_if_live(operand->block) : NULL;
    const DType *dtype = source ? source->life.poisoned_as : NULL;
    if (!dtype || source == target->block || operand->is_index || operand->view.dtype != target->view.dtype ||
        computes_with_all(operand->use))
      continue;
    const View *searched = view_numel(&operand->view) < view_numel(&target->view) ? &operand->view : &target->view;
    if (pattern_find(searched, view_span(searched), dtype, PATTERN_ANY))
      return poison_pass_on(target->block, &target->view, dtype, source->life.poison.mark);
  }
}

/* `flags` may be freed afterwards. Elements that hold our NaN need none. */
static void pass_flags(const Operator *operator, View flags, Mark mark, const Target *target) {
  if (!dependence_fit(operator, &flags, &target->view)) return;
  View sound = poison_is_nan(target->block, &target->view) ? flags_new(&target->view) : (View){0};
  if (sound.data) {
    pattern_flag(&target->view, target->view.dtype, &sound);
    Cursor flag = cursor_on(&flags);
    for (size_t i = 0; i < sound.storage_bytes; i++, cursor_next(&flag)) sound.data[i] = *flag.at && !sound.data[i];
  }
  shadow_write(target->block, &target->view, sound.data ? &sound : &flags, mark);
  flags_free(&sound);
}

/* A conversion to or from an integer leaves neither pattern, and it is known only now that there was one. */
static void pass_converted(const Operator *operator, Flow *flow, const Target *target) {
  FOR_OPERANDS (operand, flow) {
    Block *source = operand->is_suspect ? block_if_live(operand->block) : NULL;
    if (!source || operand->view.dtype == target->view.dtype || !flow->has_all ||
        (operand_holds_nans(operand) && dtype_has_nans(target->view.dtype)))
      continue;
    Bad bad = poison_examine(source, &operand->view, true);
    if (bad.flags.data) pass_flags(operator, bad.flags, bad.mark, target);
    flags_free(&bad.flags);
  }
}

/* An operator that computes with a few elements of `self` takes the blame if any of them was unwritten. */
static void blame_accumulation(Thread *thread, const Target *target) {
  Life *life = &target->block->life;
  const View *view = &target->view;
  const DType *dtype = life->poisoned_as;
  if (!dtype || life->poison.mark.cause || life->from_numpy || life->shared_with_numpy ||
      span_bytes(view_span(view)) > ACCUMULATOR_BYTES || life->poison.is_lazy || !poison_scan_is_due(target->block))
    return;
  if (pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED))
    life->poison.mark = mark_computed(thread, life->poison.mark, target->block, view);
}

static void pass_on(Thread *thread, const Operator *operator, Flow *flow, const Target *target) {
  if (!view_numel(&target->view)) return;
  shadow_seal(target->block);
  if (target->operand && target->operand->use == USE_ACCUMULATE) blame_accumulation(thread, target);
  pass_nans(thread, operator, flow, target);
  pass_copies(flow, target);
  if (flow->flags.data) pass_flags(operator, flow->flags, flow->flags_mark, target);
  if (operator->flags & OPERATOR_CONVERTS) pass_converted(operator, flow, target);
}

static const Operand *argument_for(const Flow *flow, const Block *block, Use least) {
  FOR_OPERANDS (operand, flow)
    if (operand->block.block == block && operand->use >= least) return operand;
  return NULL;
}

void flow_end(Thread *thread, Call *call, Values outputs) {
  const Operator *operator = call->operator;
  Flow *flow = call->flow;
  if (outputs.start == outputs.end && torch_is_raising()) {
    const Operand *source = operator->flags & OPERATOR_REJECTS_NAN ? flow_source(flow, false) : NULL;
    if (source) harm_judge(thread, HARM_RAISED, flow->source_mark, EXTENT_PART, source->block.block, &source->view);
    return flags_free(&flow->flags);
  }
  Target target;
  for (const Value *output = outputs.start; output < outputs.end; output++) {
    Values items = value_items(output);
    for (const Value *item = items.start; item < items.end; item++) {
      if (!value_is_tensor(item) || !flow_read_tensor(item->pointer, &target.view, &target.block) || !target.block)
        continue;
      target.operand = argument_for(flow, target.block, USE_OVERWRITE);
      /* Some operators return an argument as it is. */
      if (target.operand || !argument_for(flow, target.block, USE_READ)) pass_on(thread, operator, flow, &target);
    }
  }
  FOR_OPERANDS (operand, flow) {
    bool is_returned = outputs.start < outputs.end && !(operator->flags & OPERATOR_CHANGES_SAVED);
    if (!is_returned && use_writes(operand->use) && block_if_live(operand->block))
      pass_on(thread, operator, flow, &(Target){operand->block.block, operand->view, operand});
  }
  flags_free(&flow->flags);
}
