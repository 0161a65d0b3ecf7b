#include "detect/heap/table.h"

#define MAX_KEPT 32 /* Each is looked at around every call. */
#define BUSY UINT64_MAX

_Atomic uint8_t padded_by_hash[16384];
atomic_int padded_count, padded_places;
const char *_Atomic padded_kept_ends[MAX_PADDED];

/* 0 for a free place. An id is stored only once its record is whole. */
static _Atomic uint64_t ids[MAX_PADDED], last_id;
static Padded records[MAX_PADDED];

static bool claim(int place, uint64_t id) {
  return atomic_load_explicit(&ids[place], memory_order_relaxed) == id &&
         atomic_compare_exchange_strong(&ids[place], &id, BUSY);
}

void padded_add(Padded block) {
  for (block.place = 0; !claim(block.place, 0);)
    if (++block.place == MAX_PADDED) return;
  records[block.place] = block;
  atomic_store_explicit(&padded_kept_ends[block.place], NULL, memory_order_relaxed);
  for (int used = padded_places; used <= block.place;)
    atomic_compare_exchange_weak(&padded_places, &used, block.place + 1);
  ++*SLOT(padded_by_hash, block.start);
  padded_count++;
  atomic_store_explicit(&ids[block.place], ++last_id, memory_order_release);
}

bool padded_read(int place, Padded *block) {
  uint64_t id = ids[place];
  if (!id || id == BUSY) return false;
  *block = records[place];
  block->id = id;
  return true;
}

bool padded_find(const void *start, Padded *block) {
  for (int place = 0, end = padded_may_have(start) ? padded_places : 0; place < end; place++)
    if (records[place].start == start && padded_read(place, block) && block->start == start && ids[place] == block->id)
      return true;
  return false;
}

bool padded_take_out(const Padded *block) {
  if (!claim(block->place, block->id)) return false;
  --*SLOT(padded_by_hash, block->start);
  padded_count--;
  atomic_store_explicit(&padded_kept_ends[block->place], NULL, memory_order_relaxed);
  atomic_store_explicit(&ids[block->place], 0, memory_order_release);
  return true;
}

void padded_mark_freed(const Padded *block) {
  records[block->place].is_freed = true;
  padded_kept_ends[block->place] = NULL;
}

/* Drops the oldest of those from the same code, which has most likely made a list or a cache, or else the oldest. */
static bool make_room(const void *maker) {
  int kept = 0;
  Padded block, chosen = {0};
  for (int place = 0; place < padded_places; place++) {
    if (!padded_read(place, &block) || !block.is_kept || block.is_freed) continue;
    bool is_alike = block.maker == maker;
    if (!kept++ || (is_alike == (chosen.maker == maker) ? block.id < chosen.id : is_alike)) chosen = block;
  }
  return kept >= MAX_KEPT && padded_take_out(&chosen);
}

bool padded_keep(const Padded *block, Place made) {
  bool has_dropped = padded_count > MAX_KEPT && make_room(block->maker);
  /* If another thread has freed it just now, a newer block is marked instead. That changes only its report. */
  records[block->place].made = made;
  records[block->place].is_kept = true;
  atomic_store_explicit(&padded_kept_ends[block->place], block->start + block->size, memory_order_relaxed);
  return !has_dropped;
}
