#include "kernels.h"

#include <math.h>

#include "blocks.h"
#include "copies.h"
#include "flow.h"
#include "heap.h"
#include "metadata.h"
#include "poison.h"
#include "saved.h"
#include "torch_state.h"

Use operator_use(const Operator *operator, Values inputs, int position) {
  Use use = position < operator->count ? operator->uses[position] : USE_UNKNOWN;
  if (position || operator->beta < 0 || operator->beta >= inputs.end - inputs.start ||
      !value_is_zero(&inputs.start[operator->beta]))
    return use;
  return use == USE_UPDATE ? USE_OVERWRITE : use == USE_READ ? USE_METADATA : use;
}

static bool writes_to(const Call *call, const Block *block) {
  for (int i = 0; i < call->block_count; i++)
    if (call->blocks[i].block == block && call->written >> i & 1) return true;
  return false;
}

/* Returns whether it is a plain tensor. */
static bool start_tensor(Thread *thread, Call *call, const TensorImpl *tensor, Use use) {
  View view;
  TensorKind kind = tensor_read(tensor, &view);
  if (kind != TENSOR_PLAIN) return kind == TENSOR_UNDEFINED;
  bool needs_block = use != USE_METADATA || call->operator->flags & (OPERATOR_MAY_COPY | OPERATOR_GROWS);
  Block *block = needs_block ? arena_find_live(view.base) : NULL;
  if (call->operator->flags & OPERATOR_MAY_COPY && !call->copy_source_known)
    call->copy_source = block_ref(block), call->copy_source_known = true;
  if (call->operator->flags & OPERATOR_GROWS && !call->block_count)
    call->kept_bytes = view.storage_bytes, call_add_block(call, block, false);
  if (use == USE_METADATA) {
    if (!view.storage_bytes && !call->has_outsider && !view_fits(&view))
      call->outsider = view, call->has_outsider = true, call->misfit_storage = tensor_storage(tensor);
    return true;
  }
  if (!view_fits(&view)) {
    if (use != USE_UNKNOWN) metadata_report_input(tensor, &view, use_writes(use));
    return true;
  }
  if (!block) {
    if (use != USE_UNKNOWN) heap_check(tensor, &view);
    if (view.base && !call->has_outsider) call->outsider = view, call->has_outsider = true;
    return true;
  }
  if (view_span(&view).end > block->data + block->size) { /* A storage made by from_blob that claims too much. */
    if (use != USE_UNKNOWN && use != USE_SELECT && use != USE_ACCUMULATE && use != USE_PATCH &&
        (use != USE_MOVE || call->operator->flags & OPERATOR_CONVERTS))
      block_report_overreach(block, &view, use_writes(use));
    call_add_block(call, block, use_writes(use));
    return true;
  }
  view.storage_bytes = LESSER(view.storage_bytes, (size_t)(block->data + block->size - view.base));

  Life *life = &block->life;
  life->contested |= !!(call->operator->flags & OPERATOR_ASYNCHRONOUS);
  if (use_writes(use)) {
    if (life->copy_state) copy_written(thread, call, block);
    call->wrote_saved |= saved_seal_if_hidden(tensor, &view);
  } else {
    life->last_read = thread->active_at;
    if (life->copy_state && !writes_to(call, block)) copy_read(block);
  }
  call->meets_marks |= life->poisoned_as || life->shadow;
  /* Schemas do not say that running statistics are written. */
  call_add_block(call, block, use_writes(use) || call->operator->flags & OPERATOR_CHANGES_SAVED);
  return true;
}

/* The native code that made the call, or NULL if Python did. */
static const Call *direct_caller(Thread *thread, const Call *call) {
  return call > thread->stack && call[-1].frame == call->frame ? call - 1 : NULL;
}

/* A NaN that is read out may be ours even without a mark. */
static bool is_nan(const Value *value) {
  View view;
  if (!value_is_tensor(value) || tensor_read(value->pointer, &view) != TENSOR_PLAIN || view.dtype->float_size < 4 ||
      view_numel(&view) != 1 || !view_fits(&view))
    return false;
  return view.dtype->float_size == 4 ? isnan(*(const float *)view.data) : isnan(*(const double *)view.data);
}

void kernel_start(Thread *thread, Call *call, Values inputs) {
  const Operator *operator = call->operator;
  bool plain = true;
  for (int position = 0; position < inputs.end - inputs.start; position++) {
    Values items = value_items(&inputs.start[position]);
    for (const Value *item = items.start; item < items.end; item++)
      if (value_is_tensor(item))
        plain &= start_tensor(thread, call, item->pointer, operator_use(operator, inputs, position));
  }
  call->meets_marks |=
      operator->flags & OPERATOR_READS_OUT && !(operator->flags & OPERATOR_COMPOSITE) && is_nan(inputs.start);
  if (call->meets_marks) call->meets_marks = flow_start(thread, call, inputs);
  /* A wrapper, such as vmap's, is unwrapped further in, and that is where its data is seen. */
  call->opaque = plain && !(operator->flags & OPERATOR_COMPOSITE);
  /* torch's derivatives get their indices from a forward call that has been checked. */
  const Call *caller = direct_caller(thread, call);
  if (operator->flags & (OPERATOR_RULE | OPERATOR_LAYOUT_RULE) && !(caller && caller->kind == CALL_NODE))
    operator_apply_rule(thread, operator, inputs);
}

static void end_tensor(Thread *thread, Call *call, const TensorImpl *tensor) {
  View view;
  Block *block = tensor_read(tensor, &view) == TENSOR_PLAIN ? arena_find_live(view.base) : NULL;
  /* Made in this call, or in the extension's call around it. A view of something older is not new. */
  if (!block || block->life.made_in != call_outermost(thread, call->frame)->serial) return;
  if (!view_fits(&view) || view_span(&view).end > block->data + block->size) return;
  unsigned flags = call->operator->flags;
  const Call *caller = direct_caller(thread, call);
  if (!caller) block->life.dtype = NULL; /* The shape that the program sees, and not one from along the way. */
  block_describe(block, &view);
  block_check(block, CANARY_NEAR, DAMAGE_IN_THIS_CALL);
  if (flags & OPERATOR_EMPTY && (!caller || call_is_foreign(caller)) && !torch_fills_empty())
    poison_fill(block, 0, view.dtype, call_site(call), caller != NULL);
  if (flags & OPERATOR_GROWS && !caller && !torch_fills_empty())
    poison_fill(block, call->kept_bytes, view.dtype, call_site(call), false);
  if (flags & OPERATOR_MAY_COPY && !caller) copy_made(call, block, call->copy_source, flags & OPERATOR_SEEMS_A_VIEW);
}

void kernel_end(Thread *thread, Call *call, Values outputs) {
  metadata_end_call(call);
  if (call->meets_marks) flow_end(thread, call, outputs);
  for (int i = 0; call->written >> i; i++) {
    Block *block = call->written >> i & 1 ? block_if_live(call->blocks[i]) : NULL;
    if (!block) continue;
    block_check(block, CANARY_NEAR, DAMAGE_IN_THIS_CALL);
    if (call->wrote_saved) {
      View whole = view_of_bytes(block->data, block->size);
      saved_recheck(&whole, call_site(call), call->name);
    }
  }
  if (thread->last_made_in < call_outermost(thread, call->frame)->serial) return; /* Views, or work in place. */
  for (const Value *output = outputs.start; output < outputs.end; output++) {
    Values items = value_items(output);
    for (const Value *item = items.start; item < items.end; item++)
      if (value_is_tensor(item)) end_tensor(thread, call, item->pointer);
  }
}
