/* The table of tensors that autograd has saved and backward has not used yet. Hold `saves_lock` for all but
 * `saves_any`. */
#pragma once

#include "context/threads.h"
#include "detect/mutation/baseline.h"

typedef struct Save {
  struct Save *older; /* In the same bucket. */
  uint64_t id;        /* Ids only grow. 0 once it is removed. */
  View view;
  int device;
  BlockRef block;
  const void *counter;
  uint32_t version;
  const Thread *thread;
  uint64_t first_sequence, last_sequence; /* Autograd's next node number at the first and the last save. */
  bool has_baseline;
  Baseline baseline;
  unsigned rechecks;
  const Site *saved_at;
  Changer writer; /* It has a site while the tensor is known to differ. */
  /* Launches that were not waited for show that a tensor has changed, but not whether it is as it was saved. */
  Changer late_writer;
  unsigned late_changes;
  bool has_unmeasured_writer;
} Save;

extern Lock saves_lock;

bool saves_init(void);
/* False only if nothing in that storage is saved. */
bool saves_any(const void *storage);
/* Adds a copy of `save`, as the newest in its storage. */
Save *saves_add(const Save *save);
void saves_remove(Save *save);
void saves_remove_all(void);
/* The saves in one storage, newest first: pass NULL, and then the last result. */
Save *saves_next(const void *storage, Save *previous);
/* For a save in host memory. */
void saves_take_baseline(Save *save);
