#include "foreign_flow.h"

#include "boundary.h"
#include "causes.h"
#include "device.h"
#include "device_flow.h"
#include "flags.h"
#include "harm.h"
#include "pattern.h"
#include "shadow.h"

#define MAX_EXPECTED 8

struct Dependence {
  uint64_t serial; /* Of the call that this is about. */
  Mark mark;
  bool of_number;
  int count;
  struct {
    const char *target;
    int index;
    View flags;
  } outputs[MAX_EXPECTED];
};

static Block *readable_block(const Argument *argument) {
  return argument_is_readable(argument) ? block_if_live(argument->block) : NULL;
}

void foreign_flow_start(Thread *thread, Call *call) {
  FOR_ARGUMENTS (argument, &call->boundary->arguments) {
    Block *block = readable_block(argument);
    argument->poisoned = false;
    if (!block) continue;
    if (!argument->read_only) shadow_drop(block);
    poison_prepare(thread, block, &argument->view, POISON_TO_HAND_OVER);
    argument->poisoned = poison_remains(block);
  }
}

static Dependence *expect(Thread *thread, const char *source) {
  Call *call = call_top(thread);
  if (!call || !call->boundary || (!call->dependence && !(call->dependence = calloc(1, sizeof(Dependence)))))
    return NULL;
  Dependence *dependence = call->dependence;
  if (dependence->serial == call->serial) return dependence;
  FOR_ARGUMENTS (argument, &call->boundary->arguments) {
    const Block *block = argument->view.data == source ? readable_block(argument) : NULL;
    if (!block || !block->life.poisoned_as) continue;
    /* The frames of our own Python code hide that the call is running. */
    bool interpreted = call->interpreted;
    call->interpreted = true;
    *dependence = (Dependence){.serial = call->serial};
    dependence->mark = mark_computed(thread, block->life.poison.mark, block, &argument->view);
    call->interpreted = interpreted;
    return dependence;
  }
  return NULL;
}

void foreign_flow_expect_number(Thread *thread, const char *source) {
  Dependence *dependence = expect(thread, source);
  if (dependence) dependence->of_number = true;
}

void foreign_flow_expect_elements(Thread *thread, const char *source, const char *target, int index, const char *flags,
                                  size_t count) {
  Dependence *dependence = expect(thread, source);
  if (!dependence || dependence->count == MAX_EXPECTED) return;
  View copy = flags_new(&(View){.ndim = 1, .sizes = {(int64_t)count}});
  if (!copy.data) return;
  memcpy(copy.data, flags, count);
  dependence->outputs[dependence->count].target = target;
  dependence->outputs[dependence->count].index = index;
  dependence->outputs[dependence->count++].flags = copy;
}

static const Argument *expected_output(const Boundary *boundary, const char *target, int index) {
  FOR_ARGUMENTS (argument, target ? &boundary->arguments : &boundary->results)
    if (target ? argument->view.data == target : argument->route != ROUTE_ADDRESS && !index--) return argument;
  return NULL;
}

static void shadow_output(const Argument *output, const View *differing, Mark mark) {
  Block *block = output ? readable_block(output) : NULL;
  if (!block || view_numel(&output->view) != view_numel(differing)) return;
  View flags = flags_new(&output->view);
  if (!flags.data) return;
  if (poison_is_nan(block, &output->view)) pattern_flag(&output->view, output->view.dtype, &flags);
  bool has_kept_nan = false; /* As a running maximum does, which nothing compares greater than. */
  for (size_t i = 0; i < flags.storage_bytes; i++) {
    has_kept_nan |= differing->data[i] && flags.data[i];
    flags.data[i] = differing->data[i] && !flags.data[i];
  }
  if (has_kept_nan) poison_pass_on(block, &output->view, output->view.dtype, mark);
  shadow_write(block, &output->view, &flags, mark);
  flags_free(&flags);
}

static void apply_expected(Thread *thread, Call *call) {
  Dependence *dependence = call->dependence;
  if (!dependence || dependence->serial != call->serial) return;
  for (int i = 0; i < dependence->count; i++) {
    shadow_output(expected_output(call->boundary, dependence->outputs[i].target, dependence->outputs[i].index),
                  &dependence->outputs[i].flags, dependence->mark);
    flags_free(&dependence->outputs[i].flags);
  }
  if (dependence->of_number && !call->boundary->no_result && dependence->mark.cause)
    harm_judge(thread, HARM_READ_OUT, dependence->mark, EXTENT_ALL, NULL, NULL);
}

/* Marks the output if the pattern of `source` has got into it. */
static void follow(Thread *thread, const Argument *source, const Argument *output) {
  Block *from = source->block.block, *to = output->read_only ? NULL : readable_block(output);
  const View *view = &output->view;
  const DType *own = from->life.poisoned_as;
  bool are_floats = own && dtype_has_nans(own) && dtype_has_nans(view->dtype);
  const DType *dtype = are_floats ? view->dtype : own;
  if (!to || !own || (!are_floats && view->dtype != own)) return;
  Mark mark = from->life.poison.mark;
  if (to->life.poisoned_as && to->life.poison.is_lazy && !poison_scan_is_due(to)) return;
  /* Where NumPy can see it, the pattern is quiet from the start. */
  bool is_quiet = to->life.from_numpy || to->life.shared_with_numpy;
  if (to == from && (mark.cause || is_quiet)) return;
  bool is_computed = pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED);
  if (is_computed && to != from && to->life.poisoned_as && (is_quiet || to->life.poison.mark.cause) && !mark.cause)
    return; /* They may be its own. */
  if (is_computed)
    poison_pass_on(to, view, dtype, mark_computed(thread, mark, from, &source->view));
  else if (!to->life.poisoned_as && pattern_find(view, view_span(view), dtype, PATTERN_UNTOUCHED))
    poison_pass_on(to, view, dtype, mark);
}

void foreign_flow_end(Thread *thread, Call *call) {
  Boundary *boundary = call->boundary;
  /* An output that the call has filled is the common case, and ends here after one search. */
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    Block *block = argument->poisoned ? readable_block(argument) : NULL;
    if (!block || !poison_remains(block)) continue;
    FOR_ARGUMENTS (output, &boundary->arguments) follow(thread, argument, output);
    FOR_ARGUMENTS (output, &boundary->results) follow(thread, argument, output);
    if (nan_is_own(boundary->number) && !boundary->no_result && poison_is_in(block, &argument->view))
      harm_judge(thread, HARM_READ_OUT, mark_computed(thread, block->life.poison.mark, block, &argument->view),
                 EXTENT_ALL, block, &argument->view);
  }
  FOR_ARGUMENTS (result, &boundary->results)
    if (readable_block(result) && poison_remains(result->block.block)) follow(thread, result, result);
  apply_expected(thread, call);
  if (device) device_flow_after_foreign_call(thread, call);
}
