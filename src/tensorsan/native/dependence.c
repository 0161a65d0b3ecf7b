#include "dependence.h"

#include "events.h"
#include "flags.h"

static const View NONE;

static bool is_read(const Operand *operand) { return operand->use != USE_OVERWRITE; }

static View too_many(void) {
  event_unchecked("some integers and truth values that depend on unwritten memory",
                  "their tensor has over 4 million elements, or is shared with NumPy or a collective");
  return NONE;
}

static bool is_nonzero(const char *element, size_t itemsize) {
  for (size_t i = 0; i < itemsize; i++)
    if (element[i]) return true;
  return false;
}

/* An operand whose values can make those of another irrelevant. */
typedef struct {
  const Operand *operand;
  bool is_open_when; /* The other counts where this one's being nonzero is so, or where this one is bad itself. */
} Gate;

static Gate gate_for(const Operator *operator, const Flow *flow, const Operand *gated) {
  FOR_OPERANDS (other, flow) {
    if (other == gated || !is_read(other)) continue;
    if (operator->flags & OPERATOR_CHOOSES && other->is_index) /* where(mask, a, b), and a.masked_fill(mask, b). */
      return (Gate){other, other->position ? gated->position != 0 : gated->position == 1};
    if (operator->flags & OPERATOR_ZERO_WINS) return (Gate){other, true};
    if (operator->flags & OPERATOR_TRUE_WINS && dtype_is_bool(other->view.dtype)) return (Gate){other, false};
  }
  return (Gate){0};
}

static void add_flags(const View *result, const Operand *operand, Gate gate) {
  View clear = flags_uniform(false), flags = operand->bad.flags;
  View values = gate.operand ? gate.operand->view : clear;
  View excuses = gate.operand && gate.operand->bad.flags.data ? gate.operand->bad.flags : clear;
  if (!view_broadcast(&flags, result) || !view_broadcast(&values, result) || !view_broadcast(&excuses, result)) return;
  Cursor cursors[] = {cursor_on(result), cursor_on(&flags), cursor_on(&values), cursor_on(&excuses)};
  for (int64_t left = view_numel(result); left--;) {
    bool is_open = *cursors[3].at || is_nonzero(cursors[2].at, values.dtype->itemsize) == gate.is_open_when;
    *cursors[0].at |= *cursors[1].at && is_open;
    for (size_t i = 0; i < COUNT(cursors); i++) cursor_next(&cursors[i]);
  }
}

/* As in `x * 0`, `x | True`, `add(a, b, alpha=0)` and `x ^ x`. */
static bool may_be_constant(const Operator *operator, const Flow *flow, Values inputs) {
  for (const Value *value = inputs.start; value < inputs.end; value++) {
    bool is_truth = value->tag == torch_layout.tag_bool;
    if (operator->flags & OPERATOR_ZERO_WINS && (value_is_zero(value) || (is_truth && !value->truth))) return true;
    if (operator->flags & OPERATOR_TRUE_WINS && !value_is_tensor(value) && !value_is_zero(value)) return true;
  }
  if (operator->flags & (OPERATOR_CHOOSES | OPERATOR_CONVERTS) || flow->count < 2) return false;
  const Operand *first = flow->operands;
  if (is_read(first + 1) && !first->view.dtype->float_size && view_equal(&first[0].view, &first[1].view))
    return !(operator->flags & (OPERATOR_ZERO_WINS | OPERATOR_TRUE_WINS));
  for (const Value *value = inputs.start; value < inputs.end; value++)
    if (value_is_zero(value) && !(operator->flags & OPERATOR_DECIDES)) return true;
  return false;
}

static View pointwise(const Operator *operator, const Flow *flow, Values inputs) {
  View shape = {0};
  FOR_OPERANDS (operand, flow) {
    if (is_read(operand) && !shape_include(&shape, &operand->view)) return NONE;
    if (operator->flags & OPERATOR_BITWISE && !dtype_is_bool(operand->view.dtype)) return NONE;
  }
  if (may_be_constant(operator, flow, inputs)) return NONE;
  FOR_OPERANDS (operand, flow)
    if (operand->bad.extent == EXTENT_ALL && !gate_for(operator, flow, operand).operand) return flags_uniform(true);
  View result = flags_new(&shape);
  if (!result.data) return too_many();
  FOR_OPERANDS (operand, flow)
    if (operand->bad.flags.data) add_flags(&result, operand, gate_for(operator, flow, operand));
  return result;
}

static unsigned reduced_dims(const Operator *operator, Values inputs, int ndim) {
  unsigned dims = 0;
  Values items = operator->dim < 0 ? (Values){0} : value_items(&inputs.start[operator->dim]);
  for (const Value *item = items.start; ndim && item < items.end; item++)
    if (item->tag == torch_layout.tag_int) dims |= 1u << (item->integer % ndim + ndim) % ndim;
  return dims ? dims : ~0u;
}

/* Clears the flag of each slice that holds a sound value which settles it, as a true one does for `any`. */
static void excuse_settled(View *reduced, const Operand *operand, bool settling_value) {
  View target = *reduced;
  if (!view_broadcast(&target, &operand->view)) return;
  Cursor element = cursor_on(&operand->view), flag = cursor_on(&operand->bad.flags), result = cursor_on(&target);
  for (int64_t left = view_numel(&target); left--; cursor_next(&element), cursor_next(&flag), cursor_next(&result))
    if (!*flag.at && is_nonzero(element.at, operand->view.dtype->itemsize) == settling_value) *result.at = 0;
}

static View reduction(const Operator *operator, const Operand *operand, Values inputs) {
  const Bad *bad = &operand->bad;
  if (bad->extent != EXTENT_PART) return bad->flags;
  /* Computed values may have a bound that a sound one reaches, as when `argmax` finds the first true one. */
  if (operator->flags & OPERATOR_RANKS && !bad->has_pattern && bad->mark.cause) return NONE;
  unsigned dims = reduced_dims(operator, inputs, operand->view.ndim);
  bool can_be_settled = operator->flags & (OPERATOR_ZERO_WINS | OPERATOR_TRUE_WINS);
  if (!bad->flags.data) return dims == ~0u && !can_be_settled ? flags_uniform(true) : too_many();
  View reduced = flags_reduce(&bad->flags, dims);
  if (reduced.data && can_be_settled) excuse_settled(&reduced, operand, operator->flags & OPERATOR_TRUE_WINS);
  return reduced;
}

static View copy_of(const View *flags) { return flags->data ? flags_reduce(flags, 0) : NONE; }

static View by_index(const Operator *operator, const Flow *flow, Values inputs) {
  const Operand *index = NULL;
  FOR_OPERANDS (operand, flow)
    if (operand->is_index) index = operand;
  bool puts = operator->flags & OPERATOR_PUTS;
  if (!index || flow->count != 2 + puts || dtype_is_bool(index->view.dtype) != puts) return NONE;
  /* `x[:, i]` and `index_select(1, i)` have other dimensions in front. */
  Values items = value_items(&inputs.start[index->position]);
  bool is_in_front = items.end - items.start == 1 && (operator->dim < 0 || !inputs.start[operator->dim].integer);
  return is_in_front ? copy_of(&index->bad.flags) : NONE;
}

/* For the operators of which we know only that no element of the result is independent of an argument. */
static bool is_wholly_bad(const Operator *operator, const Flow *flow) {
  bool any_whole = false, all_data = true, any_data = false;
  FOR_OPERANDS (operand, flow) {
    bool is_whole = operand->bad.extent == EXTENT_ALL;
    if (operand->use == USE_PATCH || operand->use == USE_ACCUMULATE) return false;
    if (is_whole && operand->is_index && operator->flags & OPERATOR_GATHERS) return true;
    any_whole |= is_whole;
    if (is_read(operand) && !operand->is_index) all_data &= is_whole, any_data = true;
  }
  return operator->flags & OPERATOR_MIXES ? any_whole : operator->flags & OPERATOR_REARRANGES && any_data && all_data;
}

View dependence_of_result(const Operator *operator, const Flow *flow, Values inputs) {
  if (!flow->has_all) return NONE;
  if (operator->flags & OPERATOR_POINTWISE) return pointwise(operator, flow, inputs);
  if (operator->flags & OPERATOR_ADDS) return copy_of(&flow->operands->bad.flags);
  if (operator->flags & OPERATOR_REDUCES) return reduction(operator, flow->operands, inputs);
  if (is_wholly_bad(operator, flow)) return flags_uniform(true);
  return operator->flags & (OPERATOR_GATHERS | OPERATOR_PUTS) ? by_index(operator, flow, inputs) : NONE;
}

bool dependence_fit(const Operator *operator, View *flags, const View *result) {
  while (operator->flags & (OPERATOR_GATHERS | OPERATOR_PUTS) && flags->ndim < result->ndim)
    flags->sizes[flags->ndim++] = 1;
  if (operator->flags & OPERATOR_REDUCES && flags->ndim > result->ndim) { /* Without `keepdim`. */
    if (view_numel(flags) != view_numel(result)) return false;
    int64_t stride = 1;
    for (int d = result->ndim - 1; d >= 0; stride *= result->sizes[d--])
      flags->sizes[d] = result->sizes[d], flags->strides[d] = stride;
    flags->ndim = result->ndim;
  }
  return view_broadcast(flags, result);
}
