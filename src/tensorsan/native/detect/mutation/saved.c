#include "detect/mutation/saved.h"

#include "base/process.h"
#include "call/device.h"
#include "call/operators.h"
#include "context/forward.h"
#include "detect/mutation/step.h"
#include "log/budget.h"
#include "log/verdict.h"
#include "memory/arena.h"

#define LONGEST_SEARCH 2048 /* Of the saves in one storage, for one write. */
/* Looking after each call only tells which call made a change, so for a large tensor it is done only so often. */
#define LARGE_BYTES (4 * MIB)
#define UNDOINGS_SOUGHT 4 /* On a device, each look for an operator that undoes a change takes two waits. */
#define CHANGES "changes to some tensors that autograd saved"

atomic_bool saved_shared_with_numpy;

/* For each saved tensor above LARGE_BYTES. */
static const Budget large_rechecks = {.first = 16};

/* The next save that has bytes in the span of `view`. Needs the lock. */
static Save *next_overlapping(const View *view, Save *save, int *steps) {
  while ((save = saves_next(view->base, save))) {
    if (++*steps > LONGEST_SEARCH) {
      unchecked(CHANGES, "too many of them share one storage");
      return NULL;
    }
    /* A larger storage at this address was an earlier one. */
    if (save->view.storage_bytes <= view->storage_bytes && spans_meet(view_span(&save->view), view_span(view))) break;
  }
  return save;
}

static void take_baseline(Save *save) {
  if (save->has_baseline) return;
  if (save->device == DEVICE_HOST)
    saves_take_baseline(save);
  else
    save->baseline.hash = backend->digest(&save->view);
  save->has_baseline = save->device == DEVICE_HOST || save->baseline.hash;
}

static const Site *changed_at(const Save *save) { return save->writer.place.site; }

static bool differs(const Save *save, Span window) {
  if (save->device == DEVICE_HOST) return baseline_differs(&save->baseline, &save->view, window);
  uint64_t digest = backend->digest(&save->view);
  return digest && digest != save->baseline.hash;
}

static bool take_baselines_unless_counted_by(const View *view, const void *counter) {
  step_note_write(view);
  if (!saves_any(view->base)) return false;
  bool any = false;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    if (save->counter != counter) {
      take_baseline(save);
      any = true;
    }
  unlock(&saves_lock);
  return any;
}

bool saved_take_baselines(const View *view) { return take_baselines_unless_counted_by(view, view); }
bool saved_take_hidden_baselines(const TensorImpl *tensor, const View *view) {
  return take_baselines_unless_counted_by(view, tensor_counter(tensor));
}

bool saved_is_hidden_from(const TensorImpl *tensor, const View *view) {
  if (!saves_any(view->base)) return false;
  bool any = false;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    if (save->counter != tensor_counter(tensor))
      any |= (!changed_at(save) && !save->late_changes) || save->rechecks++ < UNDOINGS_SOUGHT;
  unlock(&saves_lock);
  return any;
}

void saved_forget(const void *storage) {
  if (!saves_any(storage)) return;
  lock(&saves_lock);
  for (Save *save; (save = saves_next(storage, NULL));) saves_remove(save);
  unlock(&saves_lock);
}

static bool is_worth_a_look(Save *save, const View *view) {
  /* On a device, a change that is not seen now never is, and neither is one that has been undone. */
  if (save->device != DEVICE_HOST) return save->baseline.hash;
  if (!save->has_baseline || changed_at(save)) return false;
  Span span = view_span(&save->view);
  if (save->baseline.copy && view_is_solid(&save->view)) span = span_common(span, view_span(view));
  return span_bytes(span) <= LARGE_BYTES || budget_allows(&large_rechecks, ++save->rechecks);
}

Changer saved_writer(Place place) {
  const Site *forward = forward_in_place_of(thread_if_known(), place.site);
  return (Changer){{forward ?: place.site, place.call}, forward};
}

void saved_recheck(const View *view, const Site *site, const char *call) {
  if (!saves_any(view->base)) return;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));) {
    if (!is_worth_a_look(save, view)) continue;
    if (!differs(save, view_span(view))) {
      save->writer.place.site = NULL;
    } else if (!changed_at(save)) {
      save->writer = saved_writer((Place){site, call});
    }
  }
  unlock(&saves_lock);
}

static bool has_all_of(const Save *save, const View *view) {
  Span own = view_span(&save->view), wanted = view_span(view);
  return view_equal(&save->view, view) ||
         (view_is_solid(&save->view) && own.start <= wanted.start && wanted.end <= own.end);
}

uint64_t saved_newest(const View *view) {
  if (!saves_any(view->base)) return 0;
  lock(&saves_lock);
  int steps = 0;
  uint64_t id = 0;
  bool is_partly_saved = false;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));) {
    if (!has_all_of(save, view))
      save->has_unmeasured_writer = is_partly_saved = true;
    else if (!id)
      id = save->id;
  }
  if (is_partly_saved) unchecked(CHANGES, "a launch that was not waited for was given more than the saved part");
  unlock(&saves_lock);
  return id;
}

bool saved_note_change(const View *view, uint64_t newest, Changer writer) {
  bool any = false;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));) {
    /* A record that has stood for a later save as well says nothing of which one came before the change. */
    if (save->id > newest || save->first_sequence != save->last_sequence || !has_all_of(save, view)) continue;
    save->late_writer = writer;
    any |= !save->late_changes++ && !changed_at(save) && !save->has_unmeasured_writer;
  }
  unlock(&saves_lock);
  return any;
}

void saved_note_unmeasured(const View *view, uint64_t newest) {
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    save->has_unmeasured_writer |= save->id <= newest;
  unlock(&saves_lock);
}

/* Whether one record can stand for both saves, as for a weight in a loop. */
static bool is_same_save(const Save *earlier, const Save *now) {
  if (earlier->thread != now->thread || earlier->counter != now->counter || !view_equal(&earlier->view, &now->view))
    return false;
  if (earlier->late_changes) return false;
  return !earlier->has_baseline ||
         (earlier->device == DEVICE_HOST && !changed_at(earlier) && !differs(earlier, view_span(&now->view)));
}

void saved_note(Thread *thread, const Operand *saved, uint64_t sequence) {
  if (options.light) return;
  const TensorImpl *tensor = saved->tensor;
  const View view = saved->view;
  Block *block = saved->block.block;
  Frame frame = frame_current();
  Call *call = call_running(thread, frame);
  if ((call && call->op && call->op->flags & OPERATOR_CHANGES_SAVED) || saved->condition == OPERAND_DANGLES) return;
  Save now = {.view = view,
              .device = saved->device,
              .block = block_ref(block),
              .counter = tensor_counter(tensor),
              .version = tensor_version(tensor),
              .thread = thread,
              .first_sequence = sequence,
              .saved_at = call ? call_site(call) : site_of_user(frame)};

  lock(&saves_lock);
  Save *save;
  /* Once the version has moved, autograd raises its own error. */
  while ((save = saves_next(view.base, NULL)) && save->counter == now.counter && save->version != now.version)
    saves_remove(save);
  if (!save || !is_same_save(save, &now)) save = saves_add(&now);
  save->last_sequence = now.first_sequence;
  if (block && block->reach.shared_with_numpy) { /* NumPy gives no notice before it writes. */
    take_baseline(save);
    saved_shared_with_numpy = true;
  }
  unlock(&saves_lock);
}

/* A change that nobody was seen to make can only have come through an address that has escaped. */
static const Site *culprit_of(const Save *save) {
  const Block *block = save->block.block;
  if (save->late_changes) return save->late_writer.place.site;
  if (changed_at(save) || !block) return changed_at(save);
  return block->allocation.escaped.site ? block->allocation.escaped.site : block->reach.borrowed_at;
}

static void report(const Save *save, const Call *node, bool is_proved) {
  const Site *forward = save->first_sequence == save->last_sequence ? NULL : forward_site(node->sequence);
  const Changer *writer = save->late_changes ? &save->late_writer : &save->writer;
  bool is_unseen = !changed_at(save) && !save->late_changes;
  REPORT(MutatedSavedEvent, .culprit = culprit_of(save), .note = !is_proved, .block = block_record(save->block.block),
         .device = gpu_of(save->device), .view = &save->view, .writer = writer->place.call,
         .in_backward = writer->in_backward && !is_unseen, .unseen = is_unseen,
         .saved = forward ? forward : save->saved_at);
}

/* A node's save is the first one after the node got its number. Needs the lock. */
static Save *find_own(const Call *node, const TensorImpl *tensor, const View *view) {
  Save *own = NULL;
  for (Save *save = NULL; (save = saves_next(view->base, save));) {
    bool is_later = save->last_sequence > (uint64_t)node->sequence;
    if (!is_later && own && save->thread == own->thread) break;
    if (is_later && save->counter == tensor_counter(tensor) && view_equal(&save->view, view)) own = save;
  }
  return own;
}

/* A device may be busy now. There, only a change that a call was seen to make counts. */
static bool has_changed(const Save *save, const TensorImpl *tensor) {
  if (save->version != tensor_version(tensor)) return false;
  if (save->device == DEVICE_HOST) return save->has_baseline && differs(save, view_span(&save->view));
  return changed_at(save) || save->late_changes;
}

/* A launch that was not waited for may have undone a change. */
static bool may_be_undone(const Save *save, bool is_idle) {
  if (!save->late_changes) return save->has_unmeasured_writer && !(is_idle && differs(save, view_span(&save->view)));
  return save->late_changes > 1 || changed_at(save) || save->has_unmeasured_writer;
}

void saved_unpack(Thread *thread, const Call *node, const TensorImpl *tensor, bool keeps_graph) {
  View view;
  int device;
  if (tensor_read_anywhere(tensor, &view, &device) != TENSOR_PLAIN || !saves_any(view.base) || !view_fits(&view))
    return;
  lock(&saves_lock);
  Save *own = find_own(node, tensor, &view);
  bool is_idle = false;
  if (own && device != DEVICE_HOST && has_changed(own, tensor)) { /* The verdict on its undoing may still be queued. */
    bool needs_digest = own->has_unmeasured_writer && !own->late_changes;
    unlock(&saves_lock);
    backend->settle_launches();
    is_idle = needs_digest && backend->wait(device);
    lock(&saves_lock);
    own = find_own(node, tensor, &view);
  }
  uint64_t id = own ? own->id : 0;
  bool is_changed = own && has_changed(own, tensor) && culprit_of(own);
  if (is_changed && may_be_undone(own, is_idle)) {
    unchecked(CHANGES, "a launch that was not waited for may have undone them");
  } else if (is_changed) {
    Save changed = *own;
    unlock(&saves_lock);
    StepVerdict verdict = step_judge(thread, node, own, &changed, culprit_of(&changed));
    /* The change may itself have undone one that was not measured. */
    bool is_proved = verdict == STEP_AFFECTED && !changed.has_unmeasured_writer;
    if (verdict == STEP_AFFECTED || verdict == STEP_UNKNOWN) report(&changed, node, is_proved);
    lock(&saves_lock);
  }
  if (own && own->id == id && (uint64_t)node->sequence < own->first_sequence && !keeps_graph) saves_remove(own);
  unlock(&saves_lock);
}
