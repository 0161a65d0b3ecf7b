#include "detect/snapshots/snapshots.h"

#include "base/process.h"
#include "call/device.h"
#include "call/operators.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "detect/snapshots/rules.h"
#include "detect/uninitialized/harm.h"

/* A write that is a finding only if it changes something. */
typedef struct {
  bool is_the_programs;
  const Operand *target;
  const Site *kept; /* By a hook. NULL if it is a data set's. */
  uint64_t digest;
} Suspicion;

CALL_STATE(Suspicion, suspicion_of)
/* Spares most frees a search. */
BLOCK_STATE(bool, is_written)

void snapshots_note_backward(void) { history_passes++; }

static void note_write(Thread *thread, Call *call, const Site *site, const Operand *target, int list_length) {
  if (target->block.block) *is_written(target->block.block) = true;
  bool is_parameter = torch_is_updating_parameter(target->tensor);
  if (is_parameter && target->use == USE_UPDATE && !target->position)
    optimizer_check_step(thread, call, target, list_length);
  /* Most writes inside torch are to an optimizer's state, and finding the user's line would be much of their cost. */
  const Site *users_site = is_parameter || !site || site->owner != OWNER_RUNTIME ? call_site(call) : call->site;
  lock(&history_lock);
  Keeping *keeping = keepings_exist ? keeping_of(take_of(target)) : NULL;
  if (keeping) keeping->is_written = true;
  Write *write = history_note_write(&target->view, target->use, call->name, site);
  write->users_site = users_site;
  write->is_load = target->use == USE_OVERWRITE && call->op->flags & OPERATOR_CONVERTS;
  unlock(&history_lock);

  Suspicion *suspicion = suspicion_of(call);
  if (is_parameter || list_length > 1 || suspicion->target) return;
  bool is_edit = target->use == USE_UPDATE && dataset_is_edited_again(thread, site, target);
  suspicion->kept = is_edit ? NULL : hook_that_keeps(thread, site, target);
  if (!is_edit && !suspicion->kept) return;
  suspicion->digest = device_digest(&target->view, target->device);
  if (suspicion->digest) suspicion->target = target;
}

static bool has_elements(const Operand *operand) {
  return operand->condition == OPERAND_SOUND && operand->view.base && view_numel(&operand->view);
}

static void note_reads(Thread *thread, const Call *call, bool is_copy) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (operand->use == USE_METADATA || use_writes(operand->use)) continue;
    if (state_dicts_exist && !is_copy) state_dict_note_use(operand, NULL);
    if (hooks_have_lost_outputs) hook_check_read(thread, operand);
  }
}

static void before_operator(Thread *thread, Call *call, Values inputs) {
  Suspicion *suspicion = suspicion_of(call);
  suspicion->target = NULL;
  suspicion->is_the_programs = !is_sandboxed && !thread->engine.key;
  if (!suspicion->is_the_programs || !call->inputs.count) return;
  const Operand *first = call->inputs.items;
  unsigned flags = call->op->flags;
  bool is_outermost = !call_parent(thread, call);
  if (datasets_are_edited) dataset_note_operator(thread, call->frame);
  if (flags & OPERATOR_JOINS && is_outermost) {
    int count = call->inputs.count;
    while (count > 1 && first[count - 1].position) count--;
    list_check_joined(first, count);
  }
  if (flags & OPERATOR_MAY_COPY && is_outermost && !strcmp(call->name, "aten::to") && has_elements(first) &&
      site_is_in(site_at(call->frame), "_process_value_according_to_param_policy")) {
    if (first->block.block) *is_written(first->block.block) = true;
    optimizer_note_load(call, first);
  }
  bool is_copy = first->use == USE_OVERWRITE && call->inputs.count == 2 && first[1].position == 1 &&
                 has_elements(first) && has_elements(first + 1);
  if (is_copy) {
    state_dict_check_copy(thread, call, first, first + 1);
    if (view_equal(&first->view, &first[1].view)) return; /* As `x[i] += 1` ends with. */
    swap_check_copy(thread, call, first, first + 1);
  }
  /* The tensors that an operator makes for itself have no history, and may have the address of one that had. */
  if (is_outermost && (state_dicts_exist || hooks_have_lost_outputs)) note_reads(thread, call, is_copy);
  const Site *site = NULL;
  FOR_OPERANDS (operand, &call->inputs) {
    if (!use_writes(operand->use) || !has_elements(operand)) continue;
    site = site ?: site_at(call->frame);
    Values list = value_items(&inputs.start[operand->position]);
    note_write(thread, call, site, operand, (int)(list.end - list.start));
  }
}

static void note_results(Call *call, Values outputs) {
  const Operand *source = call->inputs.count ? call->inputs.items : NULL;
  FOR_ITEMS (item, outputs) {
    if (!value_is_tensor(item)) continue;
    bool is_same = source && item->pointer == source->tensor;
    if (is_same && !(call->op->numeric & NUMERIC_BRINGS)) continue;
    if (source && source->use == USE_METADATA && tensor_storage(item->pointer) == source->storage) {
      if (is_same) history_forget_tensor(item->pointer);
      history_note_view(item->pointer, source, call->frame,
                        call->op->flags & OPERATOR_DETACHES ? TAKEN_DETACHED : TAKEN_AS_VIEW);
    } else {
      history_forget_tensor(item->pointer); /* An earlier one may have had its address. */
    }
  }
}

static void after_operator(Thread *thread, Call *call, Values outputs) {
  const Suspicion *suspicion = suspicion_of(call);
  if (!suspicion->is_the_programs) return;
  if (!call_parent(thread, call)) note_results(call, outputs);
  const Operand *target = suspicion->target;
  if (!target || (target->block.block && !block_if_live(target->block))) return;
  uint64_t digest = device_digest(&target->view, target->device);
  if (!digest || digest == suspicion->digest) return;
  if (suspicion->kept)
    hook_note_change(call, target, suspicion->kept);
  else
    dataset_report(target, call->name);
}

void snapshots_note_data(const Operand *source, const TensorImpl *result, bool is_parameter) {
  history_note_view(result, source, frame_current(), is_parameter ? TAKEN_FROM_PARAMETER : TAKEN_DETACHED);
}

void snapshots_note_read(Thread *thread, const Operand *tensor, bool is_storage) {
  if (hooks_have_lost_outputs && !is_storage) hook_check_read(thread, tensor);
  if (!state_dicts_exist || !take_exists(tensor->tensor)) return;
  state_dict_note_use(tensor, is_storage && harm_is_under(FILE_SAVES) ? &(Sharing){SHARING_SAVED} : NULL);
}

void snapshots_note_array_patch(const View *array) {
  if (!write_exists(array->base)) return;
  lock(&history_lock);
  Write *write = write_of(array->base);
  if (write) write->overwritten = ++history_time;
  unlock(&history_lock);
}

void snapshots_note_array_write(Thread *thread, const Operand *array, bool updates, const char *writer) {
  if (options.light) return; /* torch's writes in between would be missing. */
  Frame frame = frame_current();
  *is_written(array->block.block) = true;
  const Site *site = site_at(frame), *users_site = site_of_user(frame);
  lock(&history_lock);
  Write *write = history_note_write(&array->view, updates ? USE_UPDATE : USE_OVERWRITE, writer, site);
  write->users_site = users_site;
  write->is_load = false;
  unlock(&history_lock);
  if (updates && dataset_is_edited_again(thread, site, array)) dataset_report(array, writer);
}

static void on_free(Thread *thread UNUSED, const Call *call UNUSED, Block *block) {
  if (*is_written(block)) history_forget_storage(block->data);
}

DETECTOR(.order = ORDER_LAST + 3, .before_operator = before_operator, .after_operator = after_operator,
         .on_free = on_free, .on_device_free = history_forget_storage, .on_gap = history_forget_all);
