#include <Python.h>

#include "call/addresses.h"

#include "base/process.h"
#include "memory/arena.h"

#define WAYS 8
#define BUCKETS 256

typedef struct {
  char *address;
  int device;
  PyObject *number; /* Held, so that its identity tells `x.data_ptr()` from `x[0].data_ptr()`. */
  BlockRef block;
  const Thread *thread;
  uint64_t foreign_calls; /* The thread's count then. While it is the same, the address is meant for the next call. */
  uint64_t time;
  const Site *site;
  const Site *statements[2]; /* The line that asked for it, and that line's caller. */
} Entry;

static Entry entries[BUCKETS][WAYS];
static View views[BUCKETS][WAYS];

/* The latest entries for memory outside the arena, where no block tells what an address points into. */
static const Entry *outside_arena[8];
static size_t outside_count;
static const Entry *last_noted;

static size_t bucket_of(const char *address) { return mix_pointer(0, address) % BUCKETS; }
static bool is_current(const Entry *entry) {
  return entry->address && (!entry->block.block || block_if_live(entry->block));
}

void address_note(Thread *thread, const View *view, int device, PyObject *number, const Site *site) {
  if (!view->data) return;
  size_t bucket = bucket_of(view->data), chosen = 0;
  Entry *ways = entries[bucket];
  bool forgets = true;
  for (size_t way = 0; way < WAYS; way++) {
    bool is_same = ways[way].address == view->data && view_equal(&views[bucket][way], view);
    if (is_same || (forgets && !is_current(&ways[way]))) {
      chosen = way;
      forgets = false;
    }
    if (is_same) break;
    if (forgets && ways[way].time < ways[chosen].time) chosen = way;
  }
  if (forgets && ways[chosen].block.block) ways[chosen].block.block->reach.address_forgotten = true;
  PyObject *old_number = ways[chosen].number;
  Frame frame = frame_current();
  ways[chosen] = (Entry){view->data,
                         device,
                         Py_XNewRef(number),
                         block_ref(arena_find_live(view->data)),
                         thread,
                         thread->foreign_calls,
                         tick(),
                         site,
                         {site_at(frame), site_at(frame_caller(frame))}};
  views[bucket][chosen] = *view;
  last_noted = &ways[chosen];
  Block *block = ways[chosen].block.block;
  if (!block) outside_arena[outside_count++ % COUNT(outside_arena)] = &ways[chosen];
  if (block) block->reach.address_pending = true;
  if (block && view_covers_storage(view)) block->reach.address_taken_at = ways[chosen].time;
  Py_XDECREF(old_number);
}

/* `x.data_ptr() + offset` may equal the address of some view, and mean more than that view. */
static bool may_be_computed(const Block *block, const Entry *entry, const PyObject *number) {
  uint64_t whole_taken_at = block->reach.address_taken_at;
  return entry->address != block->data && whole_taken_at && (whole_taken_at > entry->time || (number && entry->number));
}

/* For `x.data_ptr() + offset`, where `x` is shared or mapped. */
static AddressKind resolve_outside_arena(const Thread *thread, const char *address, View *view) {
  for (size_t i = 0; i < MIN(outside_count, COUNT(outside_arena)); i++) {
    const Entry *entry = outside_arena[i];
    const View *whole = &views[0][0] + (entry - &entries[0][0]);
    if (entry->thread == thread && entry->foreign_calls == thread->foreign_calls && entry->device == DEVICE_HOST &&
        !entry->block.block && (size_t)(address - whole->base) < whole->storage_bytes) {
      *view = view_of_bytes(whole->base, whole->storage_bytes);
      return ADDRESS_IN_BLOCK;
    }
  }
  return ADDRESS_UNKNOWN;
}

AddressKind address_resolve(const Thread *thread, char *address, PyObject *number, View *view, int *device) {
  *device = DEVICE_HOST;
  size_t bucket = bucket_of(address);
  Block *block = arena_find_live(address);
  const View *known = NULL, *fresh = NULL;
  const Entry *fresh_entry = NULL;

  int known_count = 0, fresh_count = 0;
  for (size_t way = 0; way < WAYS; way++) {
    const Entry *entry = &entries[bucket][way];
    if (entry->address != address || !is_current(entry)) continue;
    *device = entry->device;
    if (number && entry->number == number) {
      *view = views[bucket][way];
      return ADDRESS_OF_VIEW;
    }
    if (block && may_be_computed(block, entry, number)) continue;
    known = &views[bucket][way];
    known_count++;
    if (entry->thread == thread && entry->foreign_calls == thread->foreign_calls) {
      fresh = known;
      fresh_entry = entry;
      fresh_count++;
    }
  }
  /* Outside the arena, an old entry may describe memory that is long gone. */
  if (known_count == 1 && (block ? !block->reach.address_forgotten : fresh_count)) {
    *view = *known;
    return ADDRESS_LIKELY_VIEW;
  }
  /* Of several views at one address, only one that was asked for by the calling line itself is sure to be meant. */
  const Site *here = fresh_count == 1 ? site_at(frame_current()) : NULL;
  if (here && (site_same_line(here, fresh_entry->statements[0]) || site_same_line(here, fresh_entry->statements[1]))) {
    *view = *fresh;
    return ADDRESS_LIKELY_VIEW;
  }
  *device = DEVICE_HOST;
  if (!block) return resolve_outside_arena(thread, address, view);
  if (known_count > 1 || block->reach.address_forgotten)
    unchecked("the view behind some addresses", "several views could be meant, so the whole storage stands in");
  *view = block_view(block);
  return ADDRESS_IN_BLOCK;
}

const View *address_find_meant(const Thread *thread, const char *address, const PyObject *number) {
  size_t bucket = bucket_of(address);
  const View *only = NULL, *last = NULL;
  int count = 0;
  for (size_t way = 0; way < WAYS; way++) {
    const Entry *entry = &entries[bucket][way];
    if (entry->address != address || !is_current(entry) || entry->device != DEVICE_HOST) continue;
    if (number && entry->number == number) return &views[bucket][way];
    /* An array gives a new int each time, so its entry has none. Outside the arena, an old entry may be stale. */
    if (entry == last_noted && entry->thread == thread && !entry->number) last = &views[bucket][way];
    if (entry->block.block && !entry->block.block->reach.address_forgotten) only = &views[bucket][way];
    count++;
  }
  return last ? last : count == 1 ? only : NULL;
}

bool address_was_taken(const char *address) {
  if (!arena_holds(address)) return false;
  const Entry *ways = entries[bucket_of(address)];
  for (size_t way = 0; way < WAYS; way++)
    if (ways[way].address == address && is_current(&ways[way])) return true;
  return false;
}

const View *address_find_truncated(const char *address, const Site **escaped) {
  int64_t extended = (int64_t)(uintptr_t)address;
  if (extended < INT32_MIN || extended > UINT32_MAX) return NULL;
  const Entry *newest = NULL;
  const View *view = NULL;
  for (size_t bucket = 0; bucket < BUCKETS; bucket++)
    for (size_t way = 0; way < WAYS; way++) {
      const Entry *entry = &entries[bucket][way];
      uint32_t distance = (uint32_t)extended - (uint32_t)(uintptr_t)views[bucket][way].base;
      if (entry->address && entry->device == DEVICE_HOST && distance < views[bucket][way].storage_bytes &&
          (!newest || entry->time > newest->time)) {
        newest = entry;
        view = &views[bucket][way];
      }
    }
  if (newest) *escaped = newest->site;
  return view;
}
