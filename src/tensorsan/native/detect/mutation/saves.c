#include "detect/mutation/saves.h"

#include <stdlib.h>

#include "base/pages.h"
#include "base/process.h"
#include "memory/arena.h"

#define CAPACITY 131072
#define BUCKETS 16384
#define FIRST_SWEEP 1024
#define COPY_BYTES (256 * MIB) /* In all. Beyond that, the oldest copies give way to hashes. */
#define FIRST_SWEEP_BYTES (8 * MIB)

Lock saves_lock;

static Save *pool, *unused, *buckets[BUCKETS];
static size_t pool_used, count, copied_bytes;
static uint64_t last_id;

/* Nothing says when a graph is dropped without a backward pass, so its saves stay until their memory is freed. */
static size_t sweep_at = FIRST_SWEEP, sweep_at_bytes = FIRST_SWEEP_BYTES;

AFTER_FORK { unlock(&saves_lock); }

bool saves_init(void) {
  if (!pool) pool = pages_table(CAPACITY * sizeof *pool);
  return pool;
}

static bool is_freed(const Save *save) { return save->block.block && !block_if_live(save->block); }

bool saves_any(const void *storage) { return count && *SLOT(buckets, storage); }

static void unlink_at(Save **link) {
  Save *save = *link;
  *link = save->older;
  if (save->baseline.copy) copied_bytes -= baseline_bytes(&save->view);
  free(save->baseline.copy);
  save->baseline.copy = NULL;
  save->id = 0;
  save->older = unused;
  unused = save;
  count--;
}

void saves_remove(Save *save) {
  Save **link = SLOT(buckets, save->view.base);
  while (*link != save) link = &(*link)->older;
  unlink_at(link);
}

Save *saves_next(const void *storage, Save *previous) {
  Save **link = previous ? &previous->older : SLOT(buckets, storage);
  while (*link) {
    if (is_freed(*link))
      unlink_at(link);
    else if ((*link)->view.base == storage)
      break;
    else
      link = &(*link)->older;
  }
  return *link;
}

/* Removes the saves whose memory is gone, and those older than `first_id`. */
static void sweep(uint64_t first_id) {
  for (size_t i = 0; i < BUCKETS; i++)
    for (Save **link = &buckets[i]; *link;) {
      if (is_freed(*link) || (*link)->id < first_id)
        unlink_at(link);
      else
        link = &(*link)->older;
    }
  sweep_at = MIN(MAX(2 * count, FIRST_SWEEP), CAPACITY);
  sweep_at_bytes = MIN(MAX(2 * copied_bytes, FIRST_SWEEP_BYTES), COPY_BYTES);
}

void saves_remove_all(void) {
  if (count) sweep(UINT64_MAX);
}

Save *saves_add(const Save *save) {
  bool was_full = count == CAPACITY;
  if (count >= sweep_at) sweep(0);
  if (was_full && count > CAPACITY * 3 / 4) {
    sweep(last_id - CAPACITY / 2);
    unchecked("changes to some tensors that autograd saved", "too many were waiting for a backward pass");
  }
  Save *added = unused ? unused : &pool[pool_used++], **bucket = SLOT(buckets, save->view.base);
  if (unused) unused = unused->older;
  *added = *save;
  added->id = ++last_id;
  added->older = *bucket;
  *bucket = added;
  count++;
  return added;
}

/* Each round takes the older half of the span of ids that have a copy. */
static void make_room(size_t bytes) {
  while (copied_bytes + bytes > COPY_BYTES) {
    uint64_t oldest = UINT64_MAX, newest = 0;
    for (Save *save = pool; save < pool + pool_used; save++)
      if (save->baseline.copy) {
        oldest = MIN(oldest, save->id);
        newest = MAX(newest, save->id);
      }
    for (Save *save = pool; save < pool + pool_used; save++) {
      if (!save->baseline.copy || save->id > oldest + (newest - oldest) / 2) continue;
      copied_bytes -= baseline_bytes(&save->view);
      baseline_shrink(&save->baseline, &save->view);
    }
  }
}

void saves_take_baseline(Save *save) {
  size_t bytes = baseline_bytes(&save->view);
  bool fits = bytes <= COPY_BYTES;
  if (fits && copied_bytes + bytes > sweep_at_bytes) {
    sweep(0);
    make_room(bytes);
  }
  save->baseline = baseline_take(&save->view, fits);
  if (save->baseline.copy) copied_bytes += bytes;
}
