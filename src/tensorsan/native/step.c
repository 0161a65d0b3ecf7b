#include "step.h"

#include "callback.h"
#include "device_api.h"

/* Set only in a copy of the process. */
static struct {
  const Thread *thread;
  uint64_t node;
  Span changed;
  size_t write_count;
  struct {
    BlockRef block;
    View view;
  } writes[256];
} trial;

/* For where no copy can be made. By torch's derivatives.yaml, these compute smoothly with each element that they save.
 */
static bool needs_every_value(const char *node) {
  static const char *const names[] = {"Mul",        "Div",        "Mm",   "Bmm",     "Addmm", "Baddbmm", "Mv",
                                      "Dot",        "Exp",        "Log",  "Sqrt",    "Rsqrt", "Sin",     "Cos",
                                      "Reciprocal", "Sigmoid",    "Tanh", "Gelu",    "Silu",  "Softmax", "Erf",
                                      "MseLoss",    "LogSoftmax", "Pow",  "Softplus"};
  for (size_t i = 0; i < COUNT(names); i++)
    if (starts_with(node, names[i]) && starts_with(node + strlen(names[i]), "Backward")) return true;
  return false;
}

static void put_back(const Save *entry, uint64_t id) {
  lock(&saves_lock);
  if (entry->id == id && entry->baseline.copy) baseline_restore(&entry->baseline, &entry->view);
  unlock(&saves_lock);
}

static StepVerdict ask_python(Thread *thread, const Call *node, const Save *save, const Site *culprit) {
  PyGILState_STATE gil;
  if (save->device != DEVICE_HOST || !save->baseline.copy || !callback_enter(thread, &gil)) return STEP_UNKNOWN;
  Span span = view_span(&save->view);
  uint64_t key = mix_text(mix(site_hash(save->saved_at), site_hash(culprit)), node->name);
  PyObject *answer = callback("on_saved_changed", "KKKN", (unsigned long long)key, (unsigned long long)span.start,
                              (unsigned long long)span.end, PyBool_FromLong(threads_busy(thread)));
  StepVerdict verdict = answer ? (StepVerdict)PyLong_AsLong(answer) : STEP_UNKNOWN;
  Py_XDECREF(answer);
  callback_leave(thread, gil);
  return verdict;
}

StepVerdict step_judge(Thread *thread, const Call *node, const Save *entry, const Save *save, const Site *culprit) {
  if (settings.sandboxed) {
    /* The step's other tensors are as they were saved in every copy, so that the one on trial is the only difference.
     */
    if (trial.thread && !span_bytes(span_common(trial.changed, view_span(&save->view)))) put_back(entry, save->id);
    return STEP_SKIPPED;
  }
  StepVerdict verdict = ask_python(thread, node, save, culprit);
  if (verdict == STEP_WITH_SAVED || verdict == STEP_WITH_CHANGED) {
    trial.thread = thread;
    trial.node = node->serial;
    trial.changed = view_span(&save->view);
  }
  if (verdict == STEP_WITH_SAVED) put_back(entry, save->id);
  return verdict == STEP_UNKNOWN && needs_every_value(node->name) ? STEP_AFFECTED : verdict;
}

void step_note_write(const View *view) {
  Block *block = trial.thread ? arena_find_live(view->base) : NULL;
  if (!block || trial.write_count == COUNT(trial.writes) || span_bytes(span_common(trial.changed, view_span(view))))
    return;
  /* What the step has made itself matters only if it is returned. */
  if (block->life.made_in >= trial.node && block->life.made_in <= trial.thread->calls) return;
  trial.writes[trial.write_count].block = block_ref(block);
  trial.writes[trial.write_count++].view = *view;
}

uint64_t step_hash_writes(void) {
  uint64_t hash = 0;
  for (size_t i = 0; i < trial.write_count; i++)
    if (block_if_live(trial.writes[i].block))
      hash = mix(hash, view_hash(&trial.writes[i].view, view_span(&trial.writes[i].view)));
  return hash;
}

void step_raised(Thread *thread, const Call *node) {
  PyGILState_STATE gil;
  if (trial.thread != thread || trial.node != node->serial || !callback_enter(thread, &gil)) return;
  Py_XDECREF(callback("on_step_raised", "()"));
  callback_leave(thread, gil);
}
