#include "detect/metadata.h"

#include <stdlib.h>

#include "base/process.h"
#include "call/foreign.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "log/verdict.h"

typedef struct {
  const void *storage;
  const Site *site;
} Resize;
static Resize resizes[256];

/* An observer cannot keep an operator from running, so a released storage gets scratch memory as a stand-in until the
 * operator ends. */
static Lock stand_in_lock;
static struct {
  uint64_t call;
  void **word, *original, *scratch;
} stand_ins[16];
static atomic_int stand_in_count;

AFTER_FORK { unlock(&stand_in_lock); }

void metadata_note_resize(const void *storage, const Site *site) { *SLOT(resizes, storage) = (Resize){storage, site}; }

void metadata_end_call(const Call *call) {
  if (!stand_in_count) return;
  lock(&stand_in_lock);
  for (int i = stand_in_count; i--;) {
    if (stand_ins[i].call != call->serial) continue;
    if (*stand_ins[i].word == stand_ins[i].scratch) *stand_ins[i].word = stand_ins[i].original;
    free(stand_ins[i].scratch);
    stand_ins[i] = stand_ins[--stand_in_count];
  }
  unlock(&stand_in_lock);
}

static void stand_in(const Call *call, const Operand *operand) {
  const View *view = &operand->view;
  size_t needed = span_bytes((Span){view->base, view_span(view).end});
  void *scratch = needed && !view->storage_bytes ? calloc(1, needed) : NULL;
  if (!scratch) return;
  void **word = storage_data(operand->storage);
  lock(&stand_in_lock);
  bool has_room = stand_in_count < (int)COUNT(stand_ins);
  if (has_room) {
    stand_ins[stand_in_count++] = (typeof(*stand_ins)){call->serial, word, *word, scratch};
    *word = scratch;
  }
  unlock(&stand_in_lock);
  if (!has_room) free(scratch);
}

static void report(const Operand *operand, bool written) {
  Resize resize = *SLOT(resizes, operand->storage);
  REPORT(BadMetadataEvent, .view = &operand->view, .device = gpu_of(operand->device), .write = written,
         .resized = resize.storage == operand->storage ? resize.site : NULL);
}

void metadata_report(const Operand *operand) { report(operand, false); }

void metadata_report_and_stand_in(const Call *call, const Operand *operand) {
  report(operand, use_writes(operand->use));
  if (operand_is_on_host(operand)) stand_in(call, operand);
}

static void before_operator(Thread *thread UNUSED, Call *call, Values inputs UNUSED) {
  FOR_OPERANDS (operand, &call->inputs)
    if (operand->condition == OPERAND_MISFIT && operand->use > USE_UNKNOWN) metadata_report_and_stand_in(call, operand);
}

static void after_operator(Thread *thread UNUSED, Call *call, Values outputs UNUSED) {
  /* torch may refuse even a view of a released storage, with an error that says nothing of the cause. */
  const Operand *outside = operands_first_outside(call);
  if (outside && outside->condition == OPERAND_MISFIT && torch_is_raising()) metadata_report(outside);
  metadata_end_call(call);
}

static bool was_broken_before(const Call *call, const Operand *result) {
  FOR_OPERANDS (operand, &call->inputs) {
    bool is_same = operand_is_on_host(result) ? operand->view.base == result->view.base : !operand_is_on_host(operand);
    if (is_same && operand_is_broken(operand)) return true;
  }
  return false;
}

static void check_result(const Call *call, const Operand *result) {
  if (result->form == FORM_ADDRESS || !operand_is_broken(result) || was_broken_before(call, result)) return;
  bool dangles = result->condition == OPERAND_DANGLES;
  /* Releasing an argument's storage on purpose is a way to save memory. */
  if (!dangles && !result->view.storage_bytes && result->position >= 0 && view_numel(&result->view) >= 0) return;
  AllocationRecord block = block_record(arena_find(result->view.base));
  if (dangles)
    REPORT(DanglingResultEvent, .block = block, .view = &result->view);
  else
    REPORT(BadMetadataEvent, .block = block, .view = &result->view, .device = gpu_of(result->device), .result = true);
}

static void after_foreign(Thread *thread UNUSED, Call *call) {
  /* torch's accessors refuse a released storage, with an error that says nothing of the cause. */
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (foreign_of(call)->raised && operand->form == FORM_TENSOR && !view_fits(&operand->view))
      metadata_report(operand);
  FOR_OPERANDS (result, &call->outputs) check_result(call, result);
}

static void before_generated(Thread *thread UNUSED, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (operand->condition != OPERAND_MISFIT) continue;
    call_focus(call, operand);
    metadata_report_and_stand_in(call, operand);
    call_focus(call, NULL);
  }
}

static void after_generated(Thread *thread UNUSED, Call *call) { metadata_end_call(call); }

DETECTOR(.order = ORDER_ERRORS + 1, .in_light_mode = true, .needs_any = HAS_BROKEN, .before_operator = before_operator,
         .after_operator = after_operator, .after_foreign = after_foreign, .before_generated = before_generated,
         .after_generated = after_generated);
