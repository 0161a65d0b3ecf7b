/* non-finite: makes a step of each operator that may have met or made a NaN or an infinity. */
#include <math.h>

#include "base/process.h"
#include "call/operators.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "detect/nonfinite/fate.h"
#include "detect/nonfinite/nonfinite.h"
#include "detect/nonfinite/probe.h"
#include "detect/uninitialized/harm.h"

/* An operator that writes to some elements of a larger tensor than this only passes marks on. */
#define LARGEST_PATCHED MIB
#define LARGEST_TABLE (1 << 24)

/* Whether its values can reach a result. */
static bool is_source(const Operand *operand) { return operand->use != USE_METADATA && operand->use != USE_OVERWRITE; }

static bool is_statistic(const Call *call, const Operand *operand) {
  return call->op->flags & OPERATOR_CHANGES_SAVED && operand->name && starts_with(operand->name, "running_") &&
         !strstr(call->name, "backward");
}

static bool is_written(const Call *call, const Operand *operand) {
  return use_writes(operand->use) || is_statistic(call, operand);
}

static bool is_patched(const Operand *operand) { return operand->use == USE_PATCH || operand->use == USE_ACCUMULATE; }

static bool is_too_large(const Operand *operand) {
  return is_patched(operand) && span_bytes(view_span(&operand->view)) > LARGEST_PATCHED;
}

static bool is_infinite_number(const Value *value) {
  View view;
  if (value->tag == torch_layout.tag_double) return isinf(value->real);
  return value_is_tensor(value) && tensor_read(value->pointer, &view) && !view.ndim && view_fits(&view) &&
         dtype_is_surveyed(view.dtype) && isinf(number_value(view.dtype, number_bits(view.dtype, view.data)));
}

/* As the program would test, or as an operator that refuses them does. */
static bool is_test(const Call *call, Values inputs) {
  unsigned numeric = call->op->numeric;
  if (numeric & NUMERIC_COMPARES && inputs.end - inputs.start >= 2) {
    bool is_with_itself = value_is_tensor(inputs.start + 1) && inputs.start[0].pointer == inputs.start[1].pointer;
    return is_with_itself || is_infinite_number(inputs.start + 1);
  }
  return numeric & NUMERIC_TESTS || (call->op->flags & OPERATOR_REJECTS_NAN && operands_have_device(&call->inputs));
}

static void test_inputs(Thread *thread, Call *call, unsigned numeric) {
  FOR_OPERANDS (operand, &call->inputs)
    if (probe_has_floats(operand) && is_source(operand)) probe_operand(thread, call, operand, STEP_LOOK, 0, numeric);
}

/* What `after_operator` needs of the arguments that are no tensors. */
typedef struct {
  bool is_open;
  bool has_literal[SORT_COUNT];
  WitnessRecord scalar;
  int list_length; /* If it works on each item of its lists in turn. */
} Arguments;

CALL_STATE(Arguments, arguments_of)

static void read_arguments(Arguments *arguments, const Call *call, Values inputs) {
  *arguments = (Arguments){.is_open = true};
  for (const Value *value = inputs.start; value < inputs.end; value++) {
    bool is_real = value->tag == torch_layout.tag_double;
    if (is_real && !isfinite(value->real)) arguments->has_literal[isinf(value->real) ? SORT_INFINITY : SORT_NAN] = true;
    const char *name = value == inputs.start + 1 ? operator_argument_name(call->op, 1) : NULL;
    bool is_operand = name && (!strcmp(name, "other") || !strcmp(name, "exponent") || !strcmp(name, "scalar"));
    if (is_operand && (is_real || value->tag == torch_layout.tag_int))
      arguments->scalar =
          (WitnessRecord){true, name, .value = some_int(bits_of(is_real ? value->real : (double)value->integer))};
  }
  if (inputs.start == inputs.end || inputs.start->tag != torch_layout.tag_list) return;
  if (strstr(call->name, "_foreach_") || starts_with(call->name, "aten::_fused_"))
    arguments->list_length = (int)(value_items(inputs.start).end - value_items(inputs.start).start);
}

static void give_to_peers(Thread *thread, Call *call, const Operands *written) {
  Step *step = step_new(STEP_PEER, call->inputs.count + written->count);
  if (!step) return;
  where_take(&step->where, thread, call);
  FOR_OPERANDS (operand, &call->inputs)
    if (probe_has_floats(operand)) step_add(step, operand, false);
  FOR_OPERANDS (operand, written) {
    if (!probe_has_floats(operand)) continue;
    step_add(step, operand, true);
    storage_forget(operand->view.base);
  }
  step_submit(thread, step);
}

static void before_operator(Thread *thread, Call *call, Values inputs) {
  Arguments *arguments = arguments_of(call);
  arguments->is_open = false;
  if (!probe_is_on()) return;
  fate_tick();
  const Operator *op = call->op;
  const Call *parent = call_parent(thread, call);
  bool is_inside = parent && parent->kind == CALL_OPERATOR;
  if (op->flags & OPERATOR_ASYNCHRONOUS) return give_to_peers(thread, call, &call->inputs);
  if (op->numeric & NUMERIC_SKIPS_NAN && op->flags & OPERATOR_COMPOSITE) test_inputs(thread, call, NUMERIC_SKIPS_NAN);
  /* Printing a tensor tests it too. */
  if (!is_inside && is_test(call, inputs) && !harm_is_under(FILE_FORMATS)) test_inputs(thread, call, NUMERIC_TESTS);
  if (op->numeric & NUMERIC_READS && call->inputs.count) nonfinite_check(thread, HARM_READ_OUT, call->inputs.items);
  read_arguments(arguments, call, inputs);
  FOR_OPERANDS (operand, &call->inputs)
    if (is_written(call, operand) && operand->use != USE_OVERWRITE && probe_has_floats(operand) &&
        !probe_is_accounted(operand) && !is_too_large(operand))
      probe_operand(thread, call, operand, STEP_LOOK, 0, 0);
}

/* The operands of a call, or those at one place of its lists. */
typedef struct {
  const Operand **items;
  int inputs, count; /* The results follow the inputs. */
} Group;

static bool is_output(const Call *call, const Group *group, int index) {
  return probe_has_floats(group->items[index]) && (index >= group->inputs || is_written(call, group->items[index]));
}

static bool makes_integers(const Call *call, const Group *group) {
  for (int i = 0; call->op->flags & OPERATOR_CONVERTS && i < group->count; i++) {
    const DType *dtype = group->items[i]->view.dtype;
    if (i >= group->inputs || is_written(call, group->items[i])) return !dtype->float_size && !dtype_is_bool(dtype);
  }
  return false;
}

/* Whether the group needs no step: it is on the host, has met no mark, and has made only finite numbers. */
static bool is_clean(const Call *call, const Group *group) {
  bool hides_data = makes_integers(call, group); /* Its result does not show that the data had NaNs. */
  for (int i = 0; i < group->count; i++) {
    const Operand *operand = group->items[i];
    if (!operand_is_on_host(operand) || marks_may_have(operand->view.base) || is_too_large(operand)) return false;
    if (hides_data && probe_has_floats(operand) && !probe_is_accounted(operand)) return false;
  }
  for (int i = 0; i < group->count; i++) {
    if (!is_output(call, group, i)) continue;
    Survey survey;
    survey_count(&group->items[i]->view, &survey);
    if (survey.count[SORT_NAN] || survey.count[SORT_INFINITY]) return false;
    probe_account(&group->items[i]->view);
  }
  return true;
}

static void add_inputs(Step *step, const Call *call, const Group *group) {
  Sample *last = NULL;
  int witnesses = 0;
  for (int i = 0; i < group->inputs; i++) {
    const Operand *operand = group->items[i];
    const DType *dtype = operand->view.dtype;
    if (!is_source(operand) || !probe_has_elements(operand)) continue;
    step->has_mask |= call->op->positions >> operand->position & 1 && dtype_is_bool(dtype);
    step->only_copies &= operand->use == USE_MOVE || operand->use == USE_PATCH || !dtype->float_size;
    if (!dtype_is_surveyed(dtype) && !(dtype->is_index && step->numeric & NUMERIC_ELEMENTWISE)) continue;
    last = step_add(step, operand, false);
    last->is_overwritten = is_written(call, operand);
    last->is_witness = step->numeric & NUMERIC_ELEMENTWISE && dtype->itemsize <= 8 && witnesses++ < MAX_WITNESSES;
    last->is_divisor = step->numeric & NUMERIC_INVERTS;
  }
  if (step->numeric & NUMERIC_DIVIDES && step->count > 1) last->is_divisor = true;
  step->only_copies |= call->op->flags & OPERATOR_CONVERTS;
}

static void add_outputs(Step *step, const Call *call, const Group *group) {
  for (int i = 0; i < group->count; i++) {
    if (!is_output(call, group, i)) continue;
    const Operand *operand = group->items[i];
    Sample *output = step_add(step, operand, true);
    output->is_parameter = i < group->inputs && probe_is_parameter(call, operand);
    output->is_statistic = i < group->inputs && is_statistic(call, operand);
    output->is_partial = is_too_large(operand) && !output->is_parameter;
    if (!output->is_partial) step_survey(step, output);
    if (step->kind != STEP_WRAPPER && (output->is_surveyed || output->ticket)) probe_account(&output->view);
    if (!output->is_partial && !output->is_surveyed && !output->ticket) storage_forget(output->view.base);
  }
}

/* Marks stand in for the values of an input where they are enough. */
static bool needs_survey(const Step *step, const Sample *input, bool made_nans, bool made_any) {
  const Operand *operand = input->operand;
  bool is_judged = input->is_divisor || step->numeric & NUMERIC_PICKS || step->makes_integers;
  if (!operand_is_on_host(operand)) return is_judged || !probe_is_accounted(operand);
  if (marks_may_have(operand->view.base)) return is_judged || made_any;
  if (step->makes_integers) return !probe_is_accounted(operand);
  /* An operator may pick a few elements of a table that is too large to search at each step. */
  return made_nans || (made_any && !probe_is_accounted(operand) && view_numel(&operand->view) <= LARGEST_TABLE);
}

static void survey_inputs(Step *step) {
  bool made_nans = false, made_any = false;
  FOR_SAMPLES (output, step) {
    if (!output->is_output) continue;
    made_nans |= output->survey.count[SORT_NAN] > 0;
    made_any |= made_nans || output->survey.count[SORT_INFINITY] || !output->is_surveyed;
  }
  FOR_SAMPLES (input, step)
    if (!input->is_output && !input->is_overwritten && dtype_is_surveyed(input->view.dtype) &&
        needs_survey(step, input, made_nans, made_any))
      probe_input(step, input);
}

static void follow(Thread *thread, Call *call, const Group *group) {
  if (is_clean(call, group)) return;
  const Arguments *arguments = arguments_of(call);
  StepKind kind = call->inputs.has_other_tensors ? STEP_WRAPPER : call->opaque ? STEP_OPERATOR : STEP_NATIVE;
  Step *step = step_new(kind, 2 * group->count);
  if (!step) return;
  step->numeric = call->op->numeric & ~NUMERIC_TESTS;
  step->only_copies = true;
  step->makes_integers = makes_integers(call, group);
  step->scalar = arguments->scalar;
  memcpy(step->has_literal, arguments->has_literal, sizeof step->has_literal);
  where_take(&step->where, thread, call);
  add_inputs(step, call, group);
  add_outputs(step, call, group);
  survey_inputs(step);
  if (step->has_mask && harm_is_under(FILE_FORMATS)) step->has_mask = false;
  step_submit(thread, step);
}

static bool is_among_inputs(const Call *call, const Operand *result) {
  FOR_OPERANDS (input, &call->inputs)
    if (input->storage == result->storage) return true;
  return false;
}

/* Each list's operands lie side by side, so the items at one place are a fixed number apart. */
static void follow_lists(Thread *thread, Call *call, const Operands *results, int length) {
  const Operand *items[MAX_OPERATOR_ARGUMENTS + 1];
  for (int place = 0; place < length; place++) {
    Group group = {items, 0, 0};
    for (int at = 0; at < call->inputs.count && group.count < MAX_OPERATOR_ARGUMENTS;) {
      const Operand *first = &call->inputs.items[at];
      bool is_list = at + length <= call->inputs.count && first[length - 1].position == first->position;
      items[group.count++] = is_list ? first + place : first;
      at += is_list ? length : 1;
    }
    group.inputs = group.count;
    if (results->count == length) items[group.count++] = &results->items[place];
    follow(thread, call, &group);
  }
}

/* An `out` may have been resized, and its old memory be gone. */
static const Operand *as_it_is_now(const Operand *input, const Operands *results) {
  FOR_OPERANDS (result, results) {
    if (input->use != USE_OVERWRITE || result->tensor != input->tensor) continue;
    result->use = USE_OVERWRITE;
    result->position = input->position;
    return result;
  }
  return input;
}

static void follow_all(Thread *thread, Call *call, const Operands *results) {
  const Operand *few[16];
  size_t most = (size_t)(call->inputs.count + results->count);
  Group group = {most <= COUNT(few) ? few : malloc(most * sizeof *few), 0, 0};
  if (!group.items) return;
  FOR_OPERANDS (input, &call->inputs)
    if (input->use != USE_METADATA) group.items[group.count++] = as_it_is_now(input, results);
  group.inputs = group.count;
  FOR_OPERANDS (result, results)
    if (!is_among_inputs(call, result)) group.items[group.count++] = result;
  if (group.count) follow(thread, call, &group);
  if (group.items != few) free(group.items);
}

/* The operators inside have seen to its results, unless it has a kernel of its own too, as `silu_backward` does. */
static bool is_left_to_inner_operators(const Call *call, const Operands *results) {
  if (!(call->op->flags & OPERATOR_COMPOSITE)) return false;
  FOR_OPERANDS (result, results)
    if (probe_has_floats(result) && !storage_is_accounted(result->view.base) && !is_among_inputs(call, result))
      return false;
  return true;
}

static void after_operator(Thread *thread, Call *call, Values outputs) {
  if (!options.nan) return;
  steps_catch_up();
  if (call->op->flags & OPERATOR_ASYNCHRONOUS && probe_is_on())
    give_to_peers(thread, call, operator_outputs(call, outputs));
  if (!arguments_of(call)->is_open) return;
  if (outputs.start == outputs.end && torch_is_raising()) {
    if (!operands_have_device(&call->inputs)) test_inputs(thread, call, NUMERIC_TESTS);
    return;
  }
  const Operands *results = operator_outputs(call, outputs);
  if (call->op->flags & OPERATOR_EMPTY || call->op->numeric & NUMERIC_BRINGS) {
    FOR_OPERANDS (result, results) {
      if (call->op->flags & OPERATOR_EMPTY) probe_forget(result->view.base, result->device);
      if (call->op->numeric & NUMERIC_BRINGS && operand_is_on_host(result))
        storage_note_brought(result->view.base, call_site(call));
    }
  } else if (is_left_to_inner_operators(call, results)) {
    return;
  } else if (arguments_of(call)->list_length > 1 && !call->inputs.has_other_tensors) {
    follow_lists(thread, call, results, arguments_of(call)->list_length);
  } else {
    follow_all(thread, call, results);
  }
}

/* After the detector of uninitialized memory, which tells its own NaNs from the program's. */
DETECTOR(.order = ORDER_LAST + 2, .is_wanted = probe_is_on, .before_operator = before_operator,
         .after_operator = after_operator);
