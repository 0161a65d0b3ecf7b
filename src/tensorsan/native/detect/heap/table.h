/* The blocks of malloc's that have padding. `free` may come from any thread and in any state, so there is no lock.
 *
 * A block leaves the table before it is freed. So what a thread has read of a block, or of its record, counts only if
 * `padded_take_out` succeeds afterwards. */
#pragma once

#include "context/threads.h"

#define MAX_PADDED 128

typedef struct {
  uint64_t id;
  int place; /* In the table. */
  char *start;
  size_t size;
  uint64_t header; /* glibc's size field. */
  const void *maker;
  const Thread *thread;
  uint64_t made_in; /* The serial number of that thread's call. */
  bool free_is_seen;
  bool is_kept;  /* It has outlived that call. */
  bool is_freed; /* It is damaged, and waits for the end of the running call. */
  Place made;    /* If it is kept. */
} Padded;

extern _Atomic uint8_t padded_by_hash[16384];
extern atomic_int padded_count, padded_places; /* Only the places below the second have been used. */

/* For each place, the end of a kept block that is not freed, or else NULL. It is a hint for a quick look. */
extern const char *_Atomic padded_kept_ends[MAX_PADDED];

/* Lets `free` tell at a glance that a block is not among them. */
static inline bool padded_may_have(const void *start) {
  return atomic_load_explicit(SLOT(padded_by_hash, start), memory_order_relaxed);
}

/* Does nothing if the table is full. */
void padded_add(Padded block);
/* Each copies a record, and returns false if there is none. */
bool padded_read(int place, Padded *block);
bool padded_find(const void *start, Padded *block);
/* False if another thread has been quicker. */
bool padded_take_out(const Padded *block);

void padded_mark_freed(const Padded *block);
/* If too many are kept, another is taken out, and this returns false. */
bool padded_keep(const Padded *block, Place made);
