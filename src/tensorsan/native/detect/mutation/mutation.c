/* undeclared-mutation: a call changes an operand that is declared read-only, or a tensor that autograd has saved. */
#include "base/process.h"
#include "call/device.h"
#include "call/foreign.h"
#include "call/writers.h"
#include "detect/detector.h"
#include "detect/mutation/saved.h"
#include "detect/mutation/saves.h"
#include "detect/mutation/versions.h"
#include "detect/mutation/saves.h"
#include "detect/stores.h"
#include "log/verdict.h"

/* What an operator writes behind the back of a version counter, as through `.data`. */
typedef struct {
  bool is_on_host;
  const Operand *on_device;
} HiddenWrites;

CALL_STATE(HiddenWrites, hidden_writes_of)

static void before_operator(Thread *thread, Call *call, Values inputs UNUSED) {
  HiddenWrites *hidden = hidden_writes_of(call);
  *hidden = (HiddenWrites){0};
  FOR_OPERANDS (operand, &call->inputs) {
    if (!use_writes(operand->use) || operand->condition != OPERAND_SOUND) continue;
    if (saves_any(operand->view.base)) versions_note_write(thread, call, operand);
    if (operand->block.block) hidden->is_on_host |= saved_take_hidden_baselines(operand->tensor, &operand->view);
    /* On a device this costs two waits, which such a write is rare enough to be worth. */
    if (operand_is_on_host(operand) || hidden->on_device || !saved_is_hidden_from(operand->tensor, &operand->view))
      continue;
    if (!backend->wait(operand->device)) continue;
    saved_take_hidden_baselines(operand->tensor, &operand->view);
    hidden->on_device = operand;
  }
}

/* Triton's interpreter runs a kernel on copies, and an operator only carries its results back. */
static const char *writer_of(Thread *thread, const Call *call) {
  const Call *kernel = call_enclosing(thread, CALL_FOREIGN);
  return kernel && kernel->interpreted ? kernel->name : call->name;
}

static void after_operator(Thread *thread, Call *call, Values outputs UNUSED) {
  const HiddenWrites *hidden = hidden_writes_of(call);
  if (hidden->on_device && backend->wait(hidden->on_device->device))
    saved_recheck(&hidden->on_device->view, call_site(call), writer_of(thread, call));
  if (!hidden->is_on_host) return;
  FOR_OPERANDS (operand, &call->inputs) {
    const Block *block = operand->may_write ? block_if_live(operand->block) : NULL;
    if (!block) continue;
    View whole = block_view(block);
    saved_recheck(&whole, call_site(call), call->name);
  }
}

static void before_foreign(Thread *thread, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (use_writes(operand->use) && operand->tensor && saves_any(operand->view.base))
      versions_note_write(thread, call, operand);
    if (!operand_is_readable(operand)) continue;
    saved_take_baselines(&operand->view);
    if (operand_is_read_only(operand) && !foreign_take_digest(call, operand))
      unchecked("undeclared-mutation far inside large arguments",
                "past its first 256 KiB, an argument is compared only in a sample of the calls");
  }
}

static bool is_changed_undeclared(const Call *call, const Operand *operand) {
  if (!operand_is_read_only(operand) || !foreign_has_changed(call, operand)) return false;
  /* A change may have come through another operand that is declared as written. */
  FOR_OPERANDS (other, &call->inputs)
    if (other->may_write && spans_meet(view_span(&other->view), view_span(&operand->view))) return false;
  return true;
}

static void report(const Operand *operand, Writers writers) {
  if (writers == WRITERS_SEEN)
    return unchecked("undeclared-mutation of some arguments", "another thread was writing to the same storage");
  Store store = store_find_in_operand(operand);
  REPORT(MutatedOperandEvent, .note = writers != WRITERS_NONE, .native = STORE_FRAMES(store),
         .block = block_record(operand->block.block), .operand = operand_record(operand));
}

static void after_foreign(Thread *thread UNUSED, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (!operand_is_readable(operand)) continue;
    if (is_changed_undeclared(call, operand)) {
      Writers writers = writers_of(operand);
      report(operand, writers);
      if (writers == WRITERS_NONE) continue; /* It is proved, so backward need not name it again. */
    }
    saved_recheck(&operand->view, call_site(call), call->name);
  }
}

/* NumPy gives no notice before it writes. */
static void on_escape(Thread *thread UNUSED, Block *block UNUSED, const View *view, Escape how) {
  if (how != ESCAPE_ADDRESS && saved_take_baselines(view)) saved_shared_with_numpy = true;
}

static void on_gap(void) {
  lock(&saves_lock);
  saves_remove_all();
  unlock(&saves_lock);
}

DETECTOR(.order = ORDER_WARNINGS + 1, .needs_any = HAS_WRITE, .before_operator = before_operator,
         .after_operator = after_operator, .before_foreign = before_foreign, .after_foreign = after_foreign,
         .on_escape = on_escape, .on_device_free = saved_forget, .on_gap = on_gap);
