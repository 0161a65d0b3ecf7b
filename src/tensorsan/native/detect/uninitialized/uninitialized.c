/* uninitialized-read: joins the files of this folder to the pipeline. causes.h tells how they fit together. */
#include <math.h>

#include "base/process.h"
#include "call/device.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "detect/uninitialized/device_flow.h"
#include "detect/uninitialized/flow.h"
#include "detect/uninitialized/foreign_flow.h"
#include "detect/uninitialized/readouts.h"
#include "detect/uninitialized/shadow.h"
#include "detect/uninitialized/withdraw.h"

size_t uninit_offset;

AT_LOAD static void reserve_block_state(void) { uninit_offset = state_reserve(&block_layout, sizeof(Uninit)); }

CALL_STATE(Flow, flow_of)

/* What was unwritten in a storage that is about to grow. */
typedef struct {
  const DType *dtype;
  Mark mark;
} Outgrown;

CALL_STATE(Outgrown, outgrown_of)

/* A NaN that is read out may be ours even without a mark. */
static bool reads_out_nan(const Call *call) {
  if ((call->op->flags & (OPERATOR_READS_OUT | OPERATOR_COMPOSITE)) != OPERATOR_READS_OUT || !call->inputs.count)
    return false;
  const Operand *first = call->inputs.items;
  const View *view = &first->view;
  if (!operand_is_on_host(first) || first->condition != OPERAND_SOUND || view->dtype->float_size < 4 ||
      view_numel(view) != 1)
    return false;
  return view->dtype->float_size == 4 ? isnan(*(const float *)view->data) : isnan(*(const double *)view->data);
}

static bool meets_marks(const Call *call) {
  FOR_OPERANDS (operand, &call->inputs)
    if (operand->use != USE_METADATA && operand->condition == OPERAND_SOUND && has_mark(operand->block.block))
      return true;
  return reads_out_nan(call);
}

static void before_operator(Thread *thread, Call *call, Values inputs) {
  Flow *flow = flow_of(call);
  flow->is_open = meets_marks(call) && flow_start(thread, call, flow, inputs);
  if (backend) device_flow_start(thread, call, inputs);
  if (!(call->op->flags & OPERATOR_GROWS)) return;
  const Block *old = call->inputs.count ? call->inputs.items[0].block.block : NULL;
  *outgrown_of(call) = old ? (Outgrown){uninit_of(old)->dtype, uninit_of(old)->mark} : (Outgrown){0};
}

static void after_operator(Thread *thread, Call *call, Values outputs) {
  if (backend) device_flow_end(thread, call, outputs);
  if (flow_of(call)->is_open) flow_end(thread, call, flow_of(call), outputs);
}

/* torch's own operators write all that they allocate, so only memory for the program or an extension is filled. */
static void on_new_result(Thread *thread, Call *call, const Operand *result) {
  unsigned flags = call->op->flags;
  if (!(flags & (OPERATOR_EMPTY | OPERATOR_GROWS))) return;
  if (torch_fills_empty()) { /* Only the new part, so the pattern that it has copied is still to be followed. */
    const Outgrown *old = flags & OPERATOR_GROWS ? outgrown_of(call) : NULL;
    if (old && old->dtype) uninit_pass_on(result->block.block, &result->view, old->dtype, old->mark);
    return;
  }
  const Call *parent = call_parent(thread, call);
  if (flags & OPERATOR_EMPTY && (!parent || call_is_foreign(parent)))
    uninit_fill(result->block.block, 0, result->view.dtype, call_site(call), parent != NULL);
  if (flags & OPERATOR_GROWS && !parent && call->inputs.count)
    uninit_fill(result->block.block, call->inputs.items[0].view.storage_bytes, result->view.dtype, call_site(call),
                false);
}

static void on_escape(Thread *thread, Block *block, const View *view, Escape how) {
  if (!options.light && (how == ESCAPE_NUMPY || how == ESCAPE_DLPACK)) readout_array(thread, block, view);
  shadow_drop(block);
}

static void on_read(Thread *thread, Block *block, const View *view, Reader reader) {
  if (reader == READ_BY_PYTHON && view_fits(view)) readout_storage(thread, block, view);
}

static void on_free(Thread *thread UNUSED, const Call *call UNUSED, Block *block) {
  if (has_mark(block)) uninit_release(block);
}

DETECTOR(.order = ORDER_WARNINGS + 3, .needs_any = HAS_DATA | HAS_DEVICE, .before_operator = before_operator,
         .after_operator = after_operator, .on_new_result = on_new_result, .before_replays = foreign_flow_start,
         .after_foreign = foreign_flow_end, .before_generated = generated_flow_start,
         .after_generated = generated_flow_end, .on_escape = on_escape, .on_read = on_read, .on_free = on_free,
         .on_block_gap = uninit_withdraw, .on_gap = device_flow_forget);
