#include "detect/nonfinite/nonfinite.h"

#include "base/process.h"
#include "detect/detector.h"
#include "detect/nonfinite/fate.h"
#include "detect/nonfinite/probe.h"
#include "detect/uninitialized/harm.h"

void nonfinite_check(Thread *thread, Harm harm, const Operand *tensor) {
  if (!probe_is_on() || !probe_has_floats(tensor) || (is_sandboxed && harm != HARM_RETURNED)) return;
  /* Several roots, or one with many elements, are parts of a longer pass. Their harm shows further on. */
  if (harm == HARM_BACKWARD && view_numel(&tensor->view) > 1) return;
  /* Data that no operator has met is no accident, and may be a huge file. */
  if (harm != HARM_BACKWARD && operand_is_on_host(tensor) && !marks_may_have(tensor->view.base)) return;
  if (harm == HARM_SAVED && !harm_is_under(FILE_SAVES)) return;
  if ((harm == HARM_READ_OUT || harm == HARM_EXPORTED) && harm_is_under(FILE_FORMATS)) harm = HARM_PRINTED;
  probe_operand(thread, NULL, tensor, STEP_HARM, harm, 0);
}

void nonfinite_settle(bool is_failing) {
  if (steps_are_queued()) steps_finish();
  fate_settle(is_failing);
}

void nonfinite_leave(void) {
  if (steps_are_queued()) steps_finish();
  fate_cut_short();
}

void nonfinite_forget_storages(void) {
  lock(&origins_lock);
  marks_forget_all();
  unlock(&origins_lock);
}

static void on_free(Thread *thread UNUSED, const Call *call UNUSED, Block *block) {
  if (probe_is_on()) probe_forget(block->data, DEVICE_HOST);
}

static void on_device_free(const void *storage) {
  if (probe_is_on()) probe_forget(storage, 0);
}

DETECTOR(.order = ORDER_LAST + 2, .is_wanted = probe_is_on, .on_free = on_free, .on_device_free = on_device_free);
