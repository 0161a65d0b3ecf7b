#include "saved.h"

#include "abi.h"
#include "copies.h"
#include "device.h"
#include "events.h"
#include "forward.h"
#include "operators.h"
#include "patch.h"
#include "saves.h"
#include "step.h"
#include "verdict.h"

#define LONGEST_SEARCH 2048 /* Of the saves in one storage, for one write. */
/* Looking after each call only tells which call made a change, so for a large tensor it is done only so often. */
#define LARGE_BYTES (4 * MIB)
#define LARGE_RECHECKS 16

atomic_bool saved_shared_with_numpy;
void *saved_real_unpack;

static uint64_t (*next_sequence)(void);
static bool (*keeps_graph)(void);
static _Thread_local uint64_t saves_noted;

void saved_after_fork(void) { unlock(&saves_lock); }

/* The next save that has bytes in the span of `view`. Needs the lock. */
static Save *next_overlapping(const View *view, Save *save, int *steps) {
  while ((save = saves_next(view->base, save))) {
    if (++*steps > LONGEST_SEARCH) {
      event_unchecked("changes to some tensors that autograd saved", "too many of them share one storage");
      return NULL;
    }
    /* A larger storage at this address was an earlier one. */
    if (save->view.storage_bytes <= view->storage_bytes &&
        span_bytes(span_common(view_span(&save->view), view_span(view))))
      break;
  }
  return save;
}

static void seal(Save *save) {
  if (save->has_baseline) return;
  if (save->device == DEVICE_HOST)
    saves_take_baseline(save);
  else
    save->baseline.hash = device->digest(&save->view);
  save->has_baseline = save->device == DEVICE_HOST || save->baseline.hash;
}

static bool differs(const Save *save, Span window) {
  if (save->device == DEVICE_HOST) return baseline_differs(&save->baseline, &save->view, window);
  uint64_t digest = device->digest(&save->view);
  return digest && digest != save->baseline.hash;
}

static bool seal_unless_counted_by(const View *view, const void *counter) {
  step_note_write(view);
  if (!saves_any(view->base)) return false;
  bool any = false;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    if (save->counter != counter) seal(save), any = true;
  unlock(&saves_lock);
  return any;
}

bool saved_seal(const View *view) { return seal_unless_counted_by(view, view); }
bool saved_seal_if_hidden(const TensorImpl *tensor, const View *view) {
  return seal_unless_counted_by(view, tensor_counter(tensor));
}

bool saved_is_hidden_from(const TensorImpl *tensor, const View *view) {
  if (!saves_any(view->base)) return false;
  bool any = false;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    any |= save->counter != tensor_counter(tensor) && !save->changed_at;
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
  if (!save->has_baseline || save->changed_at) return false;
  if (save->device != DEVICE_HOST) return true; /* There, a change that is not seen now never is. */
  Span span = view_span(&save->view);
  if (save->baseline.copy && view_is_solid(&save->view)) span = span_common(span, view_span(view));
  return span_bytes(span) <= LARGE_BYTES || save->rechecks++ < LARGE_RECHECKS;
}

void saved_recheck(const View *view, const Site *site, const char *writer) {
  if (!saves_any(view->base)) return;
  lock(&saves_lock);
  int steps = 0;
  for (Save *save = NULL; (save = next_overlapping(view, save, &steps));)
    if (is_worth_a_look(save, view) && differs(save, view_span(view)))
      save->changed_at = site, save->changed_by = writer;
  unlock(&saves_lock);
}

static bool read_anywhere(const TensorImpl *tensor, View *view, int *index) {
  return (*index = device_read(tensor, view)) != DEVICE_HOST || tensor_read(tensor, view) == TENSOR_PLAIN;
}

/* Whether one record can stand for both saves, as for a weight in a loop. */
static bool is_same_save(const Save *earlier, const Save *now) {
  if (earlier->thread != now->thread || earlier->counter != now->counter || !view_equal(&earlier->view, &now->view))
    return false;
  return !earlier->has_baseline ||
         (earlier->device == DEVICE_HOST && !earlier->changed_at && !differs(earlier, view_span(&now->view)));
}

static void note_saved(const void *variable) {
  Thread *thread = thread_current();
  const TensorImpl *tensor = *(TensorImpl *const *)variable;
  View view;
  int index;
  saves_noted++;
  if (!thread || thread->muted || !read_anywhere(tensor, &view, &index) || !view_fits(&view) || view_numel(&view) <= 0)
    return;
  Block *block = arena_find_live(view.base);
  if (block) copy_read(block);
  Frame frame = frame_current();
  Call *call = call_running(thread, frame);
  if ((call && call->operator && call->operator->flags & OPERATOR_CHANGES_SAVED) || (!block && arena_find(view.base)))
    return;
  Save now = {.view = view,
              .device = index,
              .block = block_ref(block),
              .counter = tensor_counter(tensor),
              .version = tensor_version(tensor),
              .thread = thread,
              .first_sequence = next_sequence(),
              .saved_at = call ? call_site(call) : site_of_user(frame)};

  lock(&saves_lock);
  Save *save;
  /* Once the version has moved, autograd raises its own error. */
  while ((save = saves_next(view.base, NULL)) && save->counter == now.counter && save->version != now.version)
    saves_remove(save);
  if (!save || !is_same_save(save, &now)) save = saves_add(&now);
  save->last_sequence = now.first_sequence;
  if (block && block->life.shared_with_numpy) seal(save), saved_shared_with_numpy = true; /* NumPy gives no notice. */
  unlock(&saves_lock);
}

/* A change that nobody was seen to make can only have come through an address that is out. */
static const Site *culprit_of(const Save *save) {
  const Block *block = save->block.block;
  if (save->changed_at || !block) return save->changed_at;
  return block->life.exposed ? block->life.exposed : block->life.lent_at;
}

static void report(const Save *save, const Call *node, bool is_proved) {
  const Site *forward = save->first_sequence == save->last_sequence ? NULL : forward_site(node->sequence);
  if (event_begin(is_proved ? "mutated-saved" : "mutated-saved:note", culprit_of(save))) {
    event_view("view", &save->view);
    json_text("writer", save->changed_by);
    if (save->device != DEVICE_HOST) json_number("device", save->device);
    json_flag("unseen", !save->changed_at);
    event_site("saved", forward ? forward : save->saved_at);
    event_block("block", save->block.block);
    event_end();
  }
  verdict_warning();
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

/* A device may be busy now. There, only the changes that a call was seen to make count. */
static bool has_changed(const Save *save, const TensorImpl *tensor) {
  if (!save->has_baseline || save->version != tensor_version(tensor)) return false;
  return save->device == DEVICE_HOST ? differs(save, view_span(&save->view)) : save->changed_at != NULL;
}

void saved_unpacking(const void *variable) {
  Thread *thread = thread_if_known();
  const Call *node = thread && !thread->muted ? call_enclosing(thread, CALL_NODE) : NULL;
  const TensorImpl *tensor = *(TensorImpl *const *)variable;
  View view;
  int index;
  if (!node || !read_anywhere(tensor, &view, &index) || !saves_any(view.base) || !view_fits(&view)) return;
  lock(&saves_lock);
  Save *own = find_own(node, tensor, &view);
  uint64_t id = own ? own->id : 0;
  if (own && has_changed(own, tensor) && culprit_of(own)) {
    Save changed = *own;
    unlock(&saves_lock);
    StepVerdict verdict = step_judge(thread, node, own, &changed, culprit_of(&changed));
    if (verdict == STEP_AFFECTED || verdict == STEP_UNKNOWN) report(&changed, node, verdict == STEP_AFFECTED);
    lock(&saves_lock);
  }
  if (own && own->id == id && own->first_sequence <= (uint64_t)node->sequence + 1 && !(keeps_graph && keeps_graph()))
    saves_remove(own);
  unlock(&saves_lock);
}

static void (*real_save)(void *, const void *, bool, bool), (*real_save_optional)(void *, const void *, bool, bool);

static void save(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  real_save(variable, tensor, is_output, is_in_place_on_view);
  note_saved(variable);
}

/* Depending on the build, this constructor calls the other one through its import, or has it inlined. */
static void save_optional(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  uint64_t before = saves_noted;
  real_save_optional(variable, tensor, is_output, is_in_place_on_view);
  if (saves_noted == before) note_saved(variable);
}

bool saved_install(void) {
  static Import imports[] = {
      {"_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb", save, (void **)&real_save, NULL, 0},
      {"_ZNK5torch8autograd13SavedVariable6unpackE*", abi_unpack, &saved_real_unpack, NULL, 0},
      {"_ZN5torch8autograd13SavedVariableC1ERKSt8optionalIN2at6TensorEEbb", save_optional, (void **)&real_save_optional,
       NULL, 0},
  };
  keeps_graph = patch_symbol("libtorch_cpu.so", "_ZN5torch8autograd33get_current_graph_task_keep_graphEv");
  if (!saves_init()) return false;
  if (!(next_sequence = patch_symbol("libtorch_cpu.so", "_ZN2at15sequence_number4peekEv"))) return false;
  patch_imports(imports, COUNT(imports));
  return imports[0].patched && imports[1].patched;
}
