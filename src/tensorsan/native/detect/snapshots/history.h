/* When each view was taken, and when each storage was last written in place. Hold `history_lock` to use an entry.
 *
 * Time is counted in writes. An entry that has given way to newer ones only costs a finding. */
#pragma once

#include "call/operand.h"
#include "context/tensors.h"
#include "context/threads.h"

/* The tensors that one line has detached from parameters with no write in between, as `state_dict()` does. */
typedef struct {
  uint64_t time, passes; /* `passes` counts backward passes. */
  const Site *site;
  bool is_state_dict, is_from_training;
  bool is_written; /* Through one of them, so they are live on purpose. */
  bool is_read;    /* Other than to be saved or loaded. */
  uint64_t saved;  /* First, in passes. 0 until then. */
} Keeping;

typedef struct {
  const char *data;
  uint64_t time;
  const Site *site;   /* The innermost, which may be in torch. */
  uint64_t keeping;   /* Its number, or 0. */
  bool is_parameters; /* It is the `.data` of an nn.Parameter. */
} Take;

typedef struct {
  uint64_t born;
  uint64_t time, passes, overwritten;
  View view;
  Use use;
  const char *name;
  const Site *site, *users_site; /* The second is NULL where it would be costly, and is unlikely to be needed. */
  int64_t times;                 /* In a row, at this site. */
  bool is_load;                  /* By `copy_`, as `load_state_dict` writes. */

  /* Each of these belongs to the file of that name. */
  struct {
    const TensorImpl *parameter;
    const Site *stepped, *loaded;
    uint64_t time;
    int switches;
  } optimizers;
  struct {
    const Site *kept, *changed;
    const char *writer;
  } hooks;
} Write;

typedef enum { TAKEN_AS_VIEW, TAKEN_DETACHED, TAKEN_FROM_PARAMETER } Taking;

extern Lock history_lock;
extern atomic_bool keepings_exist, state_dicts_exist;
extern _Atomic uint64_t history_time, history_passes;

/* These two need no lock. */
bool take_exists(const TensorImpl *tensor);
bool write_exists(const void *storage);

/* NULL if there is none. */
Take *take_of(const Operand *operand);
Keeping *keeping_of(const Take *take);
Write *write_of(const void *storage);

/* These take the lock themselves. The first gives a copy, which is all zeros if there is none. */
Take take_copy(const Operand *operand);
/* `source` is what `tensor` is a view of. */
void history_note_view(const TensorImpl *tensor, const Operand *source, Frame frame, Taking taking);
void history_forget_tensor(const TensorImpl *tensor);
void history_forget_storage(const void *storage);
void history_forget_all(void);
/* These two need the lock. The first makes an entry if there is none. After the second, the caller sets the rest. */
Write *history_entry(const View *view);
Write *history_note_write(const View *view, Use use, const char *name, const Site *site);

/* An event with what the last write tells. */
static inline SnapshotEvent event_of_write(Sharing sharing, const Operand *operand, const Write *write) {
  return (SnapshotEvent){.sharing = sharing,
                         .device = gpu_of(operand->device),
                         .view = &operand->view,
                         .changed = write->users_site ?: write->site,
                         .writer = write->name};
}

static inline bool site_is_in(const Site *site, const char *function) {
  return site && !strcmp(site->function, function);
}
