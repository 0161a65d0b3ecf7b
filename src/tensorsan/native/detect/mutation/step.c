#include "detect/mutation/step.h"

#include "base/process.h"
#include "context/callback.h"
#include "memory/arena.h"

/* Set only in a sandbox. */
static struct {
  const Thread *thread;
  uint64_t node;
  Span changed;
  size_t write_count;
  struct {
    BlockRef block;
    View view;
  } writes[256];
} replay;

/* By torch's derivatives.yaml, these steps compute smoothly with each element that they save. So any change affects
 * them, which decides the matter where no sandbox can be made. */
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
  if (save->device != DEVICE_HOST || !save->baseline.copy) return STEP_UNKNOWN;
  Span span = view_span(&save->view);
  uint64_t key = mix_text(mix(site_hash(save->saved_at), site_hash(culprit)), node->name);
  return callback_ask(thread, STEP_UNKNOWN, "on_saved_changed", "KKKi", (unsigned long long)key,
                      (unsigned long long)span.start, (unsigned long long)span.end, threads_busy(thread));
}

StepVerdict step_judge(Thread *thread, const Call *node, const Save *entry, const Save *save, const Site *culprit) {
  if (is_sandboxed) {
    /* The tensor in question must be the only difference between the sandboxes, so each puts the others back. */
    if (replay.thread && !spans_meet(replay.changed, view_span(&save->view))) put_back(entry, save->id);
    return STEP_SKIPPED;
  }
  StepVerdict verdict = ask_python(thread, node, save, culprit);
  if (verdict == STEP_WITH_SAVED || verdict == STEP_WITH_CHANGED) {
    replay.thread = thread;
    replay.node = node->serial;
    replay.changed = view_span(&save->view);
  }
  if (verdict == STEP_WITH_SAVED) put_back(entry, save->id);
  return verdict == STEP_UNKNOWN && needs_every_value(node->name) ? STEP_AFFECTED : verdict;
}

void step_note_write(const View *view) {
  Block *block = replay.thread ? arena_find_live(view->base) : NULL;
  if (!block || replay.write_count == COUNT(replay.writes) || spans_meet(replay.changed, view_span(view))) return;
  /* What the step has made itself matters only if it is returned. */
  if (block->allocation.made_in >= replay.node && block->allocation.made_in <= replay.thread->calls) return;
  replay.writes[replay.write_count].block = block_ref(block);
  replay.writes[replay.write_count++].view = *view;
}

uint64_t step_hash_writes(void) {
  uint64_t hash = 0;
  for (size_t i = 0; i < replay.write_count; i++)
    if (block_if_live(replay.writes[i].block))
      hash = mix(hash, view_hash(&replay.writes[i].view, view_span(&replay.writes[i].view)));
  return hash;
}

void step_raised(Thread *thread, const Call *node) {
  if (replay.thread == thread && replay.node == node->serial) callback_ask(thread, 0, "on_step_raised", "()");
}
