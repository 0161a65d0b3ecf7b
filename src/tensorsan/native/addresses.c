#include "addresses.h"

#include "events.h"

#define WAYS 8
#define BUCKETS 256

typedef struct {
  char *address;
  bool on_device;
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
static const Entry *outsiders[8];
static size_t outsider_count;

static size_t bucket_of(const char *address) { return mix_pointer(0, address) % BUCKETS; }
static bool is_current(const Entry *entry) {
  return entry->address && (!entry->block.block || block_if_live(entry->block));
}

static void note(Thread *thread, const View *view, PyObject *number, const Site *site, bool on_device) {
  if (!view->data) return;
  size_t bucket = bucket_of(view->data), chosen = 0;
  Entry *ways = entries[bucket];
  bool forgets = true;
  for (size_t way = 0; way < WAYS; way++) {
    bool repeats = ways[way].address == view->data && view_equal(&views[bucket][way], view);
    if (repeats || (forgets && !is_current(&ways[way]))) chosen = way, forgets = false;
    if (repeats) break;
    if (forgets && ways[way].time < ways[chosen].time) chosen = way;
  }
  if (forgets && ways[chosen].block.block) ways[chosen].block.block->life.address_forgotten = true;
  PyObject *old_number = ways[chosen].number;
  Frame frame = frame_current();
  ways[chosen] = (Entry){view->data,
                         on_device,
                         Py_XNewRef(number),
                         block_ref(arena_find_live(view->data)),
                         thread,
                         thread->foreign_calls,
                         tick(),
                         site,
                         {site_at(frame), site_at(frame_caller(frame))}};
  views[bucket][chosen] = *view;
  Block *block = ways[chosen].block.block;
  if (!block) outsiders[outsider_count++ % COUNT(outsiders)] = &ways[chosen];
  if (block) block->life.address_pending = true;
  if (block && view_covers_storage(view)) block->life.address_taken_at = ways[chosen].time;
  Py_XDECREF(old_number);
}

void address_note(Thread *thread, const View *view, PyObject *number, const Site *site) {
  note(thread, view, number, site, false);
}

void address_note_on_device(Thread *thread, const View *view, PyObject *number) {
  note(thread, view, number, NULL, true);
}

/* `x.data_ptr() + offset` may equal the address of some view, and mean more than that view. */
static bool may_be_computed(const Block *block, const Entry *entry, const PyObject *number) {
  uint64_t whole_taken_at = block->life.address_taken_at;
  return entry->address != block->data && whole_taken_at && (whole_taken_at > entry->time || (number && entry->number));
}

/* For `x.data_ptr() + offset`, where `x` is shared or mapped. */
static AddressKind resolve_in_outsider(const Thread *thread, const char *address, View *view) {
  for (size_t i = 0; i < LESSER(outsider_count, COUNT(outsiders)); i++) {
    const Entry *entry = outsiders[i];
    const View *whole = &views[0][0] + (entry - &entries[0][0]);
    if (entry->thread == thread && entry->foreign_calls == thread->foreign_calls && !entry->on_device &&
        !entry->block.block && (size_t)(address - whole->base) < whole->storage_bytes)
      return *view = view_of_bytes(whole->base, whole->storage_bytes), ADDRESS_IN_BLOCK;
  }
  return ADDRESS_UNKNOWN;
}

AddressKind address_resolve(const Thread *thread, char *address, PyObject *number, View *view) {
  size_t bucket = bucket_of(address);
  Block *block = arena_find_live(address);
  const View *known = NULL, *fresh = NULL;
  const Entry *fresh_entry = NULL;
  AddressKind kind = ADDRESS_OF_VIEW;
  int known_count = 0, fresh_count = 0;
  for (size_t way = 0; way < WAYS; way++) {
    const Entry *entry = &entries[bucket][way];
    if (entry->address != address || !is_current(entry)) continue;
    kind = entry->on_device ? ADDRESS_ON_DEVICE : ADDRESS_OF_VIEW;
    if (number && entry->number == number) return *view = views[bucket][way], kind;
    if (block && may_be_computed(block, entry, number)) continue;
    known = &views[bucket][way], known_count++;
    if (entry->thread == thread && entry->foreign_calls == thread->foreign_calls)
      fresh = known, fresh_entry = entry, fresh_count++;
  }
  /* Outside the arena, an old entry may describe memory that is long gone. */
  if (known_count == 1 && (block ? !block->life.address_forgotten : fresh_count)) return *view = *known, kind;
  /* Of several views at one address, only one that was asked for by the calling line itself is sure to be meant. */
  const Site *here = fresh_count == 1 ? site_at(frame_current()) : NULL;
  if (here && (site_same_line(here, fresh_entry->statements[0]) || site_same_line(here, fresh_entry->statements[1])))
    return *view = *fresh, kind;
  if (!block) return resolve_in_outsider(thread, address, view);
  if (known_count > 1 || block->life.address_forgotten)
    event_unchecked("the view behind some addresses", "several views could be meant, so the whole storage stands in");
  *view = view_of_bytes(block->data, block->size);
  return ADDRESS_IN_BLOCK;
}

void address_describe_truncated(const char *address) {
  int64_t extended = (int64_t)(uintptr_t)address;
  if (extended < INT32_MIN || extended > UINT32_MAX) return;
  const Entry *newest = NULL;
  const View *view = NULL;
  for (size_t bucket = 0; bucket < BUCKETS; bucket++)
    for (size_t way = 0; way < WAYS; way++) {
      const Entry *entry = &entries[bucket][way];
      uint32_t distance = (uint32_t)extended - (uint32_t)(uintptr_t)views[bucket][way].base;
      if (entry->address && !entry->on_device && distance < views[bucket][way].storage_bytes &&
          (!newest || entry->time > newest->time))
        newest = entry, view = &views[bucket][way];
    }
  if (!newest) return;
  json_open("truncated", '{');
  event_view("view", view);
  event_site("exposed", newest->site);
  json_close('}');
}
