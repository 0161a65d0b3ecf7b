/* Before an operator: what it is about to read, while the evidence is still there. */
#include "base/flags.h"
#include "base/nans.h"
#include "detect/uninitialized/causes.h"
#include "detect/uninitialized/dependence.h"
#include "detect/uninitialized/harm.h"
#include "detect/uninitialized/shadow.h"

/* Returns whether there are any. */
static bool find_suspects(Thread *thread, const Operator *op, Flow *flow) {
  bool any = false;
  FOR_INPUTS (input, flow) {
    Block *block = input->block;
    Use use = input->use;
    if (!has_mark(block)) continue;
    bool copies_all = op->flags & (OPERATOR_POINTWISE | OPERATOR_REARRANGES) && !(op->flags & OPERATOR_GATHERS);
    bool reads_all = computes_with_all(use) || input_is_added_to(op, input) || (use == USE_MOVE && copies_all);
    bool is_source = reads_all || use == USE_MOVE || use == USE_SELECT;
    /* A copy of a buffer that was never touched is no reason to bring the buffer into memory. */
    bool fills = reads_all && (use != USE_MOVE || span_bytes(view_span(input->view)) <= ACCUMULATOR_BYTES);
    bool is_part = use == USE_OVERWRITE && !input_covers_block(input);
    uninit_prepare(thread, block, input->view, fills ? FILL_TO_READ : is_part ? FILL_TO_WRITE : FILL_TO_WAIT);
    input->is_suspect = is_source && (uninit_remains(block) || uninit_of(block)->shadow);
    any |= input->is_suspect;
  }
  return any;
}

/* Whether the pattern in this operand is about to be used in a way that no NaN will show. */
static bool needs_rules(const Operator *op, const Input *input) {
  if (!computes_with_all(input->use) && !input_is_added_to(op, input)) return false;
  return !input_holds_nans(input) || op->flags & (OPERATOR_DECIDES | OPERATOR_REJECTS_NAN);
}

static bool decides_size(const Operator *op, const Input *input) {
  if (!(op->flags & OPERATOR_SIZES)) return false;
  return op->positions ? input->is_index && input->view->dtype->itemsize == 1 : !input->operand->position;
}

/* Our pattern would be out of range as an index, and refused as a probability, where fresh memory seldom is. */
static void defuse(Thread *thread, const Operator *op, Input *input) {
  if (!input->bad.has_pattern) return;
  bool is_probe = op->flags & OPERATOR_REJECTS_NAN && input->bad.extent == EXTENT_ALL;
  if (input_holds_nans(input) && !is_probe && !harm_is_under(FILE_VALIDATES)) return;
  input_defuse(thread, input, &input->bad);
}

static void apply_rules(Thread *thread, const Operator *op, Flow *flow, Values inputs) {
  const Input *first = NULL;
  FOR_INPUTS (input, flow) {
    if (!input->is_suspect) continue;
    Block *block = input->block;
    bool is_picked_from = !(op->flags & OPERATOR_POINTWISE) && (size_t)view_numel(input->view) > MAX_FLAGS;
    if (is_picked_from && !needs_rules(op, input)) continue;
    input->bad = uninit_examine(block, input->view, needs_rules(op, input));
    if (!input->bad.extent) continue;
    if (!first || (input->bad.mark.cause && !first->bad.mark.cause)) first = input;
    if (decides_size(op, input) || (input->is_index && input->view->dtype->itemsize > 1))
      harm_judge(thread, decides_size(op, input) ? HARM_SIZE : HARM_INDEX, input->bad.mark, input->bad.extent, block,
                 input->view);
  }
  if (!first) return;
  flow->flags = dependence_of_result(op, flow, inputs);
  flow->flags_mark = first->bad.mark;
  if (flow->flags.data && first->use != USE_MOVE)
    flow->flags_mark = mark_computed(thread, first->bad.mark, first->block, first->view);
  FOR_INPUTS (input, flow) {
    if (input->bad.extent) defuse(thread, op, input);
    flags_free(&input->bad.flags);
  }
}

static bool works_in_place(const Operator *op, const Flow *flow) {
  FOR_INPUTS (written, flow) {
    if (written->use == USE_UPDATE || input_is_added_to(op, written)) return true;
    if (written->use != USE_OVERWRITE || !has_mark(written->block)) continue;
    FOR_INPUTS (input, flow)
      if (input->is_suspect && input->block == written->block) return true;
  }
  return false;
}

/* An operator that works in place destroys the evidence. */
static void examine_updated(Thread *thread, const Operator *op, Flow *flow) {
  const Input *source = works_in_place(op, flow) ? flow_source(flow, false) : NULL;
  if (!source) return;
  flow_has_other_nans(flow, true);
  if (computes_with_all(source->use))
    flow->source_mark = mark_computed(thread, flow->source_mark, source->block, source->view);
}

/* Returns whether the end of the call has anything to do for them. */
static bool forget_overwritten(Flow *flow) {
  bool any = false;
  FOR_INPUTS (input, flow) {
    Block *block = input->block;
    if (!has_mark(block) || !use_writes(input->use)) continue;
    if (uninit_of(block)->shadow) shadow_clear(block, input->view);
    if (input->use == USE_OVERWRITE && input_covers_block(input)) uninit_of(block)->dtype = NULL;
    any |= uninit_of(block)->shadow || input->use == USE_ACCUMULATE;
  }
  return any;
}

/* Zeros may have taken the pattern's place in only one of two copies, or in a part of one. */
static void defuse_alike(Thread *thread, const Input *a, const Input *b) {
  if (a->view->dtype->float_size || !(uninit_of(a->block)->shadow || uninit_of(b->block)->shadow)) return;
  for (const Input *each = a; each; each = each == a ? b : NULL) {
    Bad bad = uninit_examine(each->block, each->view, true);
    if (bad.has_pattern) input_defuse(thread, each, &bad);
    flags_free(&bad.flags);
  }
}

/* A buffer equals its copy whatever their uninitialized parts hold, so our NaNs must not make them differ. */
static bool are_copies(Thread *thread, const Input *a, const Input *b) {
  Block *blocks[] = {a->block, b->block};
  if (!blocks[0] || !blocks[1] || a->view->dtype != b->view->dtype) return false;
  defuse_alike(thread, a, b);
  for (int i = 0; i < 2; i++) { /* One that was saved and loaded has the pattern, and no mark. */
    const Block *other = blocks[!i];
    if (uninit_of(blocks[i])->dtype && uninit_of(blocks[i])->mark.cause) return false;
    if (uninit_of(blocks[i])->shadow && (!uninit_of(other)->shadow || shadow_is_computed(blocks[i]))) return false;
    if (!uninit_of(blocks[i])->dtype && uninit_of(other)->dtype)
      uninit_mark(blocks[i], uninit_of(other)->dtype, uninit_of(other)->mark.origin);
  }
  uninit_of(blocks[0])->has_copies = uninit_of(blocks[1])->has_copies = true;
  View second = *b->view;
  if (!view_broadcast(&second, a->view)) return false;
  bool is_truth = dtype_is_bool(a->view->dtype); /* A copy may have 1 for any other byte. */
  Cursor x = cursor_on(a->view), y = cursor_on(&second);
  for (int64_t left = view_numel(a->view); left--; cursor_next(&x), cursor_next(&y))
    if (is_truth ? !*x.at != !*y.at : memcmp(x.at, y.at, a->view->dtype->itemsize)) return false;
  if (!uninit_is_nan(blocks[0], a->view) || !uninit_is_in(blocks[0], a->view)) return true;
  bool is_defused = uninit_defuse(thread, blocks[0], a->view);
  return is_defused && (uninit_defuse(thread, blocks[1], b->view) || !uninit_is_in(blocks[1], b->view));
}

static void read_out(Thread *thread, Flow *flow) {
  Input *first = flow->inputs;
  if (flow->count == 2 && (first[0].is_suspect || first[1].is_suspect) && are_copies(thread, first, first + 1)) return;
  FOR_INPUTS (input, flow) {
    const View *view = input->view;
    bool is_nan = dtype_has_nans(view->dtype) && view_numel(view) == 1 && nans_in(view);
    if (input->is_suspect || (is_nan && !harm_is_under(FILE_FORMATS)))
      harm_check(thread, HARM_READ_OUT, input->block, view);
  }
}

bool flow_start(Thread *thread, Call *call, Flow *flow, Values inputs) {
  const Operator *op = call->op;
  if (op->flags & OPERATOR_COMPOSITE) return false;
  flow_list_inputs(flow, call);
  bool has_suspects = find_suspects(thread, op, flow);
  if (has_suspects && harm_is_under(FILE_FORMATS)) {
    /* Formatting takes a tensor apart with many operators, none of which is the program's use of it. */
    FOR_INPUTS (input, flow)
      if (input->is_suspect) harm_check(thread, HARM_FORMATTED, input->block, input->view);
  } else if (op->flags & OPERATOR_READS_OUT) {
    /* `one_hot` and the like read values only to check them. */
    const Call *outermost = call_outermost(thread, call->frame);
    if (outermost->kind != CALL_OPERATOR || outermost->op->flags & OPERATOR_READS_OUT) read_out(thread, flow);
  } else if (has_suspects) {
    apply_rules(thread, op, flow, inputs);
    examine_updated(thread, op, flow);
    forget_overwritten(flow);
    return true;
  }
  FOR_INPUTS (input, flow) input->is_suspect = false;
  return forget_overwritten(flow);
}
