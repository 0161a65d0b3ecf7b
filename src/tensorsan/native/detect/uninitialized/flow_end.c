/* After an operator: marks the results that bad values have got into. */
#include "base/flags.h"
#include "base/nans.h"
#include "base/pattern.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "detect/uninitialized/causes.h"
#include "detect/uninitialized/dependence.h"
#include "detect/uninitialized/harm.h"
#include "detect/uninitialized/shadow.h"

#define KNOWN_ARITHMETIC (OPERATOR_POINTWISE | OPERATOR_REDUCES | OPERATOR_MIXES)

typedef struct {
  Block *block;
  const View *view;
  const Input *input; /* If it was an argument. */
} Target;

static bool is_patched(const Operator *op, const Target *target) {
  return target->input && !writes_all(target->input->use) && !input_is_added_to(op, target->input);
}

static bool keeps_bits(const Operator *op, const Flow *flow, const DType *dtype) {
  if (op->flags & OPERATOR_ADDS) return false;
  FOR_INPUTS (input, flow)
    if (input_holds_nans(input) && (computes_with_all(input->use) || input->view->dtype != dtype)) return false;
  return true;
}

/* Many kernels return a NaN of their own for a NaN. Ours take the place of those, so that the trail goes on. */
static NanSorts restore_payload(const Operator *op, Flow *flow, const Target *target, NanSorts found) {
  if (!(found & ~NAN_OWN) || keeps_bits(op, flow, target->view->dtype)) return found;
  if (!flow_source(flow, false) || flow_has_other_nans(flow, false)) return found;
  NanSorts sort = flow->source->use == USE_MOVE && !flow->source_mark.cause ? NAN_UNTOUCHED : NAN_COMPUTED;
  /* Where the payload does get through, a default NaN is one that the kernel has made from sound values. */
  nans_replace(target->view, found & NAN_COMPUTED ? NAN_OTHER : NAN_OTHER | NAN_DEFAULT, sort);
  return found | sort;
}

static void pass_nans(Thread *thread, const Operator *op, Flow *flow, const Target *target) {
  bool any = false;
  FOR_INPUTS (input, flow) any |= input_holds_nans(input);
  if (!dtype_has_nans(target->view->dtype) || !(any || (flow->has_sought_source && flow->source))) return;
  /* A tensor of which only a part is written may be huge, so there the source is searched in its place. */
  NanSorts found = is_patched(op, target) ? NAN_UNTOUCHED : restore_payload(op, flow, target, nans_in(target->view));
  const Input *source = found & NAN_OWN ? flow_source(flow, !is_patched(op, target)) : NULL;
  if (!source) return;
  Mark mark = flow->source_mark;
  bool is_computed = computes_with_all(source->use) && op->flags & KNOWN_ARITHMETIC;
  if (source->use != USE_MOVE && (is_computed || found & NAN_COMPUTED || op->flags & OPERATOR_ADDS))
    mark = mark_computed(thread, mark, block_if_live(source->operand->block), source->view);
  else if (!mark.cause && found & NAN_COMPUTED && source->view->dtype != target->view->dtype)
    nans_replace(target->view, NAN_COMPUTED, NAN_UNTOUCHED); /* A conversion makes them quiet, and is only a copy. */
  uninit_pass_on(target->block, target->view, target->view->dtype, mark);
  if (target->input && target->input->is_parameter && !call_enclosing(thread, CALL_NODE))
    harm_check(thread, HARM_PARAMETER, target->block, target->view);
}

/* The patterns of integers, and of anything that is copied as bytes. */
static void pass_copies(Flow *flow, const Target *target) {
  FOR_INPUTS (input, flow) {
    Block *source = input->is_suspect && !input_holds_nans(input) ? block_if_live(input->operand->block) : NULL;
    const DType *dtype = source ? uninit_of(source)->dtype : NULL;
    if (!dtype || source == target->block || input->is_index || input->view->dtype != target->view->dtype ||
        computes_with_all(input->use))
      continue;
    const View *searched = view_numel(input->view) < view_numel(target->view) ? input->view : target->view;
    /* Scattered small integers show only as what they are, and a storage is copied as bytes. */
    View whole = view_of_elements(source->data, source->size, dtype);
    if (input_covers_block(input) && searched->dtype != dtype && view_numel(input->view) == view_numel(target->view))
      searched = &whole;
    if (pattern_find(searched, view_span(searched), dtype, PATTERN_ANY))
      return uninit_pass_on(target->block, target->view, dtype, uninit_of(source)->mark);
  }
}

/* `flags` may be freed afterwards. Elements that hold our NaN need none. */
static void pass_flags(const Operator *op, View flags, Mark mark, const Target *target) {
  if (!dependence_fit(op, &flags, target->view)) return;
  View sound = uninit_is_nan(target->block, target->view) ? flags_new(target->view) : (View){0};
  if (sound.data) {
    pattern_flag(target->view, target->view->dtype, &sound);
    Cursor flag = cursor_on(&flags);
    for (size_t i = 0; i < sound.storage_bytes; i++, cursor_next(&flag)) sound.data[i] = *flag.at && !sound.data[i];
  }
  shadow_write(target->block, target->view, sound.data ? &sound : &flags, mark);
  flags_free(&sound);
}

static void copy_zeros(View source, const View *target) {
  if (!view_broadcast(&source, target)) return;
  Cursor from = cursor_on(&source), to = cursor_on(target);
  for (int64_t left = view_numel(target); left--; cursor_next(&from), cursor_next(&to))
    if (!integer_at(from.at, source.dtype->itemsize)) memset(to.at, 0, target->dtype->itemsize);
}

/* A conversion to or from an integer leaves neither pattern, and it is known only now that there was one. Nothing could
 * find converted integers later, so they become zeros here, together with their source. */
static void pass_converted(Thread *thread, const Operator *op, Flow *flow, const Target *target) {
  FOR_INPUTS (input, flow) {
    Block *source = input->is_suspect ? block_if_live(input->operand->block) : NULL;
    if (!source || input->view->dtype == target->view->dtype || !flow->has_all ||
        (input_holds_nans(input) && dtype_has_nans(target->view->dtype)))
      continue;
    Bad bad = uninit_examine(source, input->view, true);
    if (bad.has_pattern && !input->view->dtype->float_size && source != target->block &&
        input_defuse(thread, input, &bad)) {
      copy_zeros(*input->view, target->view);
      shadow_take_digest(target->block);
      input->is_suspect = false;
    }
    if (bad.flags.data) pass_flags(op, bad.flags, bad.mark, target);
    flags_free(&bad.flags);
  }
}

/* An operator that computes with a few elements of `self` takes the blame if any of them was uninitialized. */
static void blame_accumulation(Thread *thread, const Target *target) {
  Uninit *uninit = uninit_of(target->block);
  const View *view = target->view;
  const DType *dtype = uninit->dtype;
  if (!dtype || uninit->mark.cause || block_is_seen_by_numpy(target->block) ||
      span_bytes(view_span(view)) > ACCUMULATOR_BYTES || uninit->is_lazy || !uninit_scan_is_due(target->block))
    return;
  if (pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED))
    uninit->mark = mark_computed(thread, uninit->mark, target->block, view);
}

static void pass_on(Thread *thread, const Operator *op, Flow *flow, const Target *target) {
  if (!view_numel(target->view)) return;
  shadow_take_digest(target->block);
  if (target->input && target->input->use == USE_ACCUMULATE) blame_accumulation(thread, target);
  pass_nans(thread, op, flow, target);
  pass_copies(flow, target);
  if (flow->flags.data) pass_flags(op, flow->flags, flow->flags_mark, target);
  if (op->flags & OPERATOR_CONVERTS) pass_converted(thread, op, flow, target);
}

static const Input *input_for(const Flow *flow, const Block *block, Use least) {
  FOR_INPUTS (input, flow)
    if (input->block == block && input->use >= least) return input;
  return NULL;
}

void flow_end(Thread *thread, Call *call, Flow *flow, Values outputs) {
  const Operator *op = call->op;
  if (outputs.start == outputs.end && torch_is_raising()) {
    const Input *source = op->flags & OPERATOR_REJECTS_NAN ? flow_source(flow, false) : NULL;
    if (source) harm_judge(thread, HARM_RAISED, flow->source_mark, EXTENT_PART, source->block, source->view);
    flags_free(&flow->flags);
    return;
  }
  FOR_HOST_OPERANDS (result, operator_outputs(call, outputs)) {
    Block *block = result->block.block;
    if (!block || result->condition != OPERAND_SOUND) continue;
    Target target = {block, &result->view, input_for(flow, block, USE_OVERWRITE)};
    /* Some operators return an argument as it is. */
    if (target.input || !input_for(flow, block, USE_READ)) pass_on(thread, op, flow, &target);
  }
  FOR_INPUTS (input, flow) {
    bool is_returned = outputs.start < outputs.end && !(op->flags & OPERATOR_CHANGES_SAVED);
    if (!is_returned && use_writes(input->use) && block_if_live(input->operand->block))
      pass_on(thread, op, flow, &(Target){input->block, input->view, input});
  }
  FOR_INPUTS (input, flow)
    if (input->is_suspect && (input->use == USE_MOVE || input->use == USE_SELECT) &&
        block_if_live(input->operand->block))
      uninit_of(input->block)->has_copies = true;
  flags_free(&flow->flags);
}
