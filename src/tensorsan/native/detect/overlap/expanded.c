/* overlapping-write through a part of an expanded tensor, as in `expanded[0] = 1`.
 *
 * The part does not overlap itself, so the operator that writes sees nothing wrong. The one that made the part does. */
#include "base/process.h"
#include "call/device.h"
#include "call/operators.h"
#include "detect/detector.h"
#include "detect/snapshots/history.h"
#include "log/budget.h"
#include "log/verdict.h"

typedef struct {
  const TensorImpl *tensor; /* NULL if there is none. */
  const char *data;
  const Site *site;
  Operand whole;
} Part;

THREAD_STATE(Part, part_of)
CALL_STATE(uint64_t, digest_of)

static const Budget first_calls = {.first = 8, .then_powers = 2};
static _Atomic uint64_t calls_by_line[1024];

/* How many elements lie at each address because of zero strides. */
static int64_t repeats(const View *view) {
  int64_t product = 1;
  for (int d = 0; d < view->ndim; d++)
    if (!view->strides[d]) product *= view->sizes[d];
  return product;
}

static bool is_part(const Part *part, const Operand *operand) {
  return part->tensor == operand->tensor && part->data == operand->view.data &&
         part->whole.storage == operand->storage && site_same_line(part->site, site_at(frame_current()));
}

static void before_operator(Thread *thread UNUSED, Call *call, Values inputs UNUSED) {
  const Part *part = part_of(thread);
  const Operand *target = call->inputs.items;
  *digest_of(call) = 0;
  if (!part->tensor || !call->inputs.count || !use_writes(target->use) || target->condition != OPERAND_SOUND) return;
  if (is_part(part, target) && !is_sandboxed && budget_has_room(&first_calls, ++*SLOT(calls_by_line, part->site)))
    *digest_of(call) = device_digest(&target->view, target->device);
}

static void note_part(Thread *thread, Part *part, Call *call, const TensorImpl *result) {
  const Operand *source = call->inputs.items;
  bool goes_on = part->tensor && is_part(part, source);
  if (part->tensor == result && result != source->tensor) part->tensor = NULL;
  if ((!goes_on && repeats(&source->view) <= 1) || tensor_storage(result) != source->storage) return;
  View view;
  int device;
  const Site *site = site_at(call->frame);
  if (tensor_read_anywhere(result, &view, &device) != TENSOR_PLAIN || !site || site->owner == OWNER_RUNTIME) return;
  if (call_enclosing(thread, CALL_NODE) && call_parent(thread, call)) return;
  /* A line that expands a tensor and indexes it in one go knows what it shares. */
  if (!goes_on && !call_parent(thread, call) && site_same_line(take_copy(source).site, site)) return;
  if (!goes_on && repeats(&view) < repeats(&source->view)) part->whole = *source;
  if (goes_on || repeats(&view) < repeats(&source->view)) {
    part->tensor = result;
    part->data = view.data;
    part->site = site;
  }
}

static void after_operator(Thread *thread, Call *call, Values outputs) {
  if (!call->inputs.count) return;
  Part *part = part_of(thread);
  const Operand *first = call->inputs.items;
  if (first->use == USE_METADATA && outputs.start < outputs.end && value_is_tensor(outputs.start))
    note_part(thread, part, call, outputs.start->pointer);
  uint64_t before = *digest_of(call), after = before ? device_digest(&first->view, first->device) : 0;
  if (!after || after == before) return;
  OperandRecord whole = operand_record(&part->whole);
  REPORT(OperandsEvent, .kind = KIND_OVERLAPPING_WRITE, .device = gpu_of(first->device), .operands = {&whole, 1});
}

DETECTOR(.order = ORDER_LAST + 1, .needs_any = HAS_WRITE | HAS_VIEW, .before_operator = before_operator,
         .after_operator = after_operator);
