#include "detect/snapshots/history.h"

#include "base/process.h"
#include "base/slots.h"
#include "context/torch_state.h"

/* Enough that no rule takes two writes on either side of a gap for neighbours. */
#define UNSEEN_WRITES 1024

Lock history_lock;
atomic_bool keepings_exist, state_dicts_exist;
_Atomic uint64_t history_time = 1, history_passes;

static Slots take_slots, write_slots, keeping_slots;
static Take takes[SLOT_COUNT];
static Write writes[SLOT_COUNT];
/* Only whole dictionaries need to last, and so they have places of their own. */
static Keeping keepings[SLOT_COUNT], recent_keepings[1024];

AFTER_FORK { unlock(&history_lock); }

bool take_exists(const TensorImpl *tensor) { return slots_find(&take_slots, tensor) >= 0; }
bool write_exists(const void *storage) { return slots_find(&write_slots, storage) >= 0; }

Take *take_of(const Operand *operand) {
  int at = slots_find(&take_slots, operand->tensor);
  return at >= 0 && takes[at].data == operand->view.data ? &takes[at] : NULL;
}

Take take_copy(const Operand *operand) {
  if (!take_exists(operand->tensor)) return (Take){0};
  lock(&history_lock);
  const Take *found = take_of(operand);
  Take take = found ? *found : (Take){0};
  unlock(&history_lock);
  return take;
}

Write *write_of(const void *storage) {
  int at = slots_find(&write_slots, storage);
  return at < 0 ? NULL : &writes[at];
}

static uint64_t number_of(const Keeping *keeping) { return mix_pointer(keeping->time, keeping->site) | 1; }

static Keeping *keeping_numbered(uint64_t number) {
  int at = slots_find(&keeping_slots, (void *)number);
  Keeping *keeping = at >= 0 ? &keepings[at] : &recent_keepings[number / 2 % COUNT(recent_keepings)];
  return number && number_of(keeping) == number ? keeping : NULL;
}

Keeping *keeping_of(const Take *take) { return take ? keeping_numbered(take->keeping) : NULL; }

static uint64_t keep(Keeping wanted, const Write *write) {
  uint64_t number = number_of(&wanted);
  Keeping *keeping = keeping_numbered(number);
  if (!keeping) {
    keeping = wanted.is_state_dict ? &keepings[slots_add(&keeping_slots, (void *)number)]
                                   : &recent_keepings[number / 2 % COUNT(recent_keepings)];
    *keeping = wanted;
  }
  keeping->is_from_training |= write && write->passes && write->use == USE_UPDATE;
  return number;
}

void history_note_view(const TensorImpl *tensor, const Operand *source, Frame frame, Taking taking) {
  bool detaches = taking != TAKEN_AS_VIEW;
  View view;
  int device;
  if (tensor_read_anywhere(tensor, &view, &device) != TENSOR_PLAIN) return history_forget_tensor(tensor);
  Take take = {view.data, history_time, site_at(frame), 0, taking == TAKEN_FROM_PARAMETER};
  Keeping keeping = {.time = take.time, .passes = history_passes};
  /* Only what is written in place can be a parameter in training. Untrained ones are kept by `state_dict()`. */
  keeping.is_state_dict = detaches && site_is_in(take.site, "_save_to_state_dict");
  bool is_kept = detaches && (keeping.is_state_dict || write_exists(view.base)) && torch_requires_grad(source->tensor);
  if (is_kept) keeping.site = site_of_user(frame);
  if (is_kept && !keepings_exist) keepings_exist = true;
  if (is_kept && keeping.is_state_dict) state_dicts_exist = true;

  lock(&history_lock);
  const Take *earlier = take_of(source);
  if (is_kept) take.keeping = keep(keeping, write_of(view.base));
  if (earlier && !is_kept) take.keeping = earlier->keeping;
  /* An assignment makes a further view of its right side. */
  if (earlier && site_same_line(earlier->site, take.site)) take.time = earlier->time;
  int at = slots_find(&take_slots, tensor);
  takes[at >= 0 ? at : slots_add(&take_slots, tensor)] = take;
  unlock(&history_lock);
}

void history_forget_tensor(const TensorImpl *tensor) { slots_remove(&take_slots, tensor); }
void history_forget_storage(const void *storage) { slots_remove(&write_slots, storage); }

static void clear(Slots *slots) {
  for (int at = 0; at < SLOT_COUNT; at++)
    if (slots->keys[at]) slots->keys[at] = NULL;
}

void history_forget_all(void) {
  lock(&history_lock);
  clear(&take_slots);
  clear(&write_slots);
  clear(&keeping_slots);
  history_time += UNSEEN_WRITES;
  unlock(&history_lock);
}

Write *history_entry(const View *view) {
  Write *write = write_of(view->base);
  if (write) return write;
  write = &writes[slots_add(&write_slots, view->base)];
  write->born = history_time;
  write->time = write->passes = write->overwritten = write->times = 0;
  write->view.ndim = 0;
  write->view.data = write->view.base = NULL;
  write->view.storage_bytes = 0;
  write->view.dtype = view->dtype;
  write->site = NULL;
  memset(&write->optimizers, 0, sizeof write->optimizers);
  memset(&write->hooks, 0, sizeof write->hooks);
  return write;
}

Write *history_note_write(const View *view, Use use, const char *name, const Site *site) {
  uint64_t now = atomic_load_explicit(&history_time, memory_order_relaxed) + 1;
  atomic_store_explicit(&history_time, now, memory_order_relaxed);
  Write *write = history_entry(view);
  /* Several lines may write in each round of a loop. The count is then of the rounds. */
  bool goes_on = write->site && site && write->site->code == site->code;
  if (!goes_on) write->times = 0;
  if (!goes_on || site->instruction <= write->site->instruction) write->times++;
  write->time = now;
  write->passes = history_passes;
  if (use != USE_UPDATE) write->overwritten = now;
  write->view = *view;
  write->use = use;
  write->name = name;
  write->site = site;
  return write;
}
