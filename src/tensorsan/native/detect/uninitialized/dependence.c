#include "detect/uninitialized/dependence.h"

#include "base/flags.h"
#include "detect/uninitialized/shadow.h"

static const View NONE;

static bool is_read(const Input *input) { return input->use != USE_OVERWRITE; }

static View too_many(void) {
  shadow_count_unchecked();
  return NONE;
}

static bool is_nonzero(const char *element, size_t itemsize) {
  for (size_t i = 0; i < itemsize; i++)
    if (element[i]) return true;
  return false;
}

/* An operand whose values can make those of another irrelevant. */
typedef struct {
  const Input *input;
  bool is_open_when; /* The other counts where this one's being nonzero is so, or where this one is bad itself. */
} Gate;

static Gate gate_for(const Operator *op, const Flow *flow, const Input *gated) {
  FOR_INPUTS (other, flow) {
    if (other == gated || !is_read(other)) continue;
    if (op->flags & OPERATOR_CHOOSES && other->is_index) /* where(mask, a, b), and a.masked_fill(mask, b). */
      return (Gate){other, other->operand->position ? gated->operand->position != 0 : gated->operand->position == 1};
    if (op->flags & OPERATOR_ZERO_WINS) return (Gate){other, true};
    if (op->flags & OPERATOR_TRUE_WINS && dtype_is_bool(other->view->dtype)) return (Gate){other, false};
  }
  return (Gate){0};
}

static void add_flags(const View *result, const Input *input, Gate gate) {
  View clear = flags_uniform(false), flags = input->bad.flags;
  View values = gate.input ? *gate.input->view : clear;
  View excuses = gate.input && gate.input->bad.flags.data ? gate.input->bad.flags : clear;
  if (!view_broadcast(&flags, result) || !view_broadcast(&values, result) || !view_broadcast(&excuses, result)) return;
  Cursor cursors[] = {cursor_on(result), cursor_on(&flags), cursor_on(&values), cursor_on(&excuses)};
  for (int64_t left = view_numel(result); left--;) {
    bool is_open = *cursors[3].at || is_nonzero(cursors[2].at, values.dtype->itemsize) == gate.is_open_when;
    *cursors[0].at |= *cursors[1].at && is_open;
    for (size_t i = 0; i < COUNT(cursors); i++) cursor_next(&cursors[i]);
  }
}

/* As in `x * 0`, `x | True`, `add(a, b, alpha=0)` and `x ^ x`. */
static bool may_be_constant(const Operator *op, const Flow *flow, Values inputs) {
  for (const Value *value = inputs.start; value < inputs.end; value++) {
    bool is_truth = value->tag == torch_layout.tag_bool;
    if (op->flags & OPERATOR_ZERO_WINS && (value_is_zero(value) || (is_truth && !value->truth))) return true;
    if (op->flags & OPERATOR_TRUE_WINS && !value_is_tensor(value) && !value_is_zero(value)) return true;
  }
  if (op->flags & (OPERATOR_CHOOSES | OPERATOR_CONVERTS) || flow->count < 2) return false;
  const Input *first = flow->inputs;
  if (is_read(first + 1) && !first->view->dtype->float_size && view_equal(first[0].view, first[1].view))
    return !(op->flags & (OPERATOR_ZERO_WINS | OPERATOR_TRUE_WINS));
  for (const Value *value = inputs.start; value < inputs.end; value++)
    if (value_is_zero(value) && !(op->flags & OPERATOR_DECIDES)) return true;
  return false;
}

static View pointwise(const Operator *op, const Flow *flow, Values inputs) {
  View shape = {0};
  FOR_INPUTS (input, flow) {
    if (is_read(input) && !shape_include(&shape, input->view)) return NONE;
    if (op->flags & OPERATOR_BITWISE && !dtype_is_bool(input->view->dtype)) return NONE;
  }
  if (may_be_constant(op, flow, inputs)) return NONE;
  FOR_INPUTS (input, flow)
    if (input->bad.extent == EXTENT_ALL && !gate_for(op, flow, input).input) return flags_uniform(true);
  View result = flags_new(&shape);
  if (!result.data) return too_many();
  FOR_INPUTS (input, flow)
    if (input->bad.flags.data) add_flags(&result, input, gate_for(op, flow, input));
  return result;
}

static unsigned reduced_dims(const Operator *op, Values inputs, int ndim) {
  unsigned dims = 0;
  Values items = op->dim < 0 ? (Values){0} : value_items(&inputs.start[op->dim]);
  for (const Value *item = items.start; ndim && item < items.end; item++)
    if (item->tag == torch_layout.tag_int) dims |= 1u << (item->integer % ndim + ndim) % ndim;
  return dims ? dims : ~0u;
}

/* Clears the flag of each slice that holds a sound value which decides it, as a true one does for `any`. */
static void clear_decided(View *reduced, const Input *input, bool deciding_value) {
  View target = *reduced;
  if (!view_broadcast(&target, input->view)) return;
  Cursor element = cursor_on(input->view), flag = cursor_on(&input->bad.flags), result = cursor_on(&target);
  for (int64_t left = view_numel(&target); left--; cursor_next(&element), cursor_next(&flag), cursor_next(&result))
    if (!*flag.at && is_nonzero(element.at, input->view->dtype->itemsize) == deciding_value) *result.at = 0;
}

static View reduction(const Operator *op, const Input *input, Values inputs) {
  const Bad *bad = &input->bad;
  if (bad->extent != EXTENT_PART) return bad->flags;
  /* Computed values may have a bound that a sound one reaches, as when `argmax` finds the first true one. */
  if (op->flags & OPERATOR_RANKS && !bad->has_pattern && bad->mark.cause) return NONE;
  unsigned dims = reduced_dims(op, inputs, input->view->ndim);
  bool can_be_decided = op->flags & (OPERATOR_ZERO_WINS | OPERATOR_TRUE_WINS);
  if (!bad->flags.data) return dims == ~0u && !can_be_decided ? flags_uniform(true) : too_many();
  View reduced = flags_reduce(&bad->flags, dims);
  if (reduced.data && can_be_decided) clear_decided(&reduced, input, op->flags & OPERATOR_TRUE_WINS);
  return reduced;
}

static View copy_of(const View *flags) { return flags->data ? flags_reduce(flags, 0) : NONE; }

static View by_index(const Operator *op, const Flow *flow, Values inputs) {
  const Input *index = NULL;
  FOR_INPUTS (input, flow)
    if (input->is_index) index = input;
  bool puts = op->flags & OPERATOR_PUTS;
  if (!index || flow->count != 2 + puts || dtype_is_bool(index->view->dtype) != puts) return NONE;
  /* `x[:, i]` and `index_select(1, i)` have other dimensions in front. */
  Values items = value_items(&inputs.start[index->operand->position]);
  bool is_in_front = items.end - items.start == 1 && (op->dim < 0 || !inputs.start[op->dim].integer);
  return is_in_front ? copy_of(&index->bad.flags) : NONE;
}

/* For the operators of which we know only that no element of the result is independent of an argument. */
static bool is_wholly_bad(const Operator *op, const Flow *flow) {
  bool any_whole = false, all_data = true, any_data = false;
  FOR_INPUTS (input, flow) {
    bool is_whole = input->bad.extent == EXTENT_ALL;
    if (input->use == USE_PATCH || input->use == USE_ACCUMULATE) return false;
    if (is_whole && input->is_index && op->flags & OPERATOR_GATHERS) return true;
    any_whole |= is_whole;
    if (is_read(input) && !input->is_index) {
      all_data &= is_whole;
      any_data = true;
    }
  }
  return op->flags & OPERATOR_MIXES ? any_whole : op->flags & OPERATOR_REARRANGES && any_data && all_data;
}

View dependence_of_result(const Operator *op, const Flow *flow, Values inputs) {
  if (!flow->has_all) return NONE;
  if (op->flags & OPERATOR_POINTWISE) return pointwise(op, flow, inputs);
  if (op->flags & OPERATOR_ADDS) return copy_of(&flow->inputs->bad.flags);
  if (op->flags & OPERATOR_REDUCES) return reduction(op, flow->inputs, inputs);
  if (is_wholly_bad(op, flow)) return flags_uniform(true);
  return op->flags & (OPERATOR_GATHERS | OPERATOR_PUTS) ? by_index(op, flow, inputs) : NONE;
}

bool dependence_fit(const Operator *op, View *flags, const View *result) {
  while (op->flags & (OPERATOR_GATHERS | OPERATOR_PUTS) && flags->ndim < result->ndim) flags->sizes[flags->ndim++] = 1;
  if (op->flags & OPERATOR_REDUCES && flags->ndim > result->ndim) { /* Without `keepdim`. */
    if (view_numel(flags) != view_numel(result)) return false;
    int64_t stride = 1;
    for (int d = result->ndim - 1; d >= 0; stride *= result->sizes[d--]) {
      flags->sizes[d] = result->sizes[d];
      flags->strides[d] = stride;
    }
    flags->ndim = result->ndim;
  }
  return view_broadcast(flags, result);
}
