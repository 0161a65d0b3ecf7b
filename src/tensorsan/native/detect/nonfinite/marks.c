#include "detect/nonfinite/marks.h"

typedef struct Marked {
  struct Marked *next;
  const void *storage;
  Marks marks;
} Marked;

static Marked *_Atomic buckets[16384];

bool marks_may_have(const void *storage) { return *SLOT(buckets, storage); }

static Marked *_Atomic *link_to(const void *storage) {
  Marked *_Atomic *link = SLOT(buckets, storage);
  while (*link && (*link)->storage != storage) link = (Marked * _Atomic *)&(*link)->next;
  return link;
}

Marks marks_get(const void *storage) {
  const Marked *found = *link_to(storage);
  return found ? found->marks : (Marks){0};
}

void marks_set(const void *storage, Marks marks) {
  Marked *_Atomic *link = link_to(storage), *found = *link;
  if (!marks.of[SORT_NAN] && !marks.of[SORT_INFINITY]) {
    if (found) *link = found->next;
    free(found);
  } else if (found) {
    found->marks = marks;
  } else if ((found = malloc(sizeof *found))) {
    *found = (Marked){NULL, storage, marks};
    *link = found;
  }
}

static const void *_Atomic accounted[65536];
static struct {
  const void *_Atomic storage;
  const Site *_Atomic site;
} brought[16384];

static void store(const void *_Atomic *slot, const void *storage) {
  atomic_store_explicit(slot, storage, memory_order_relaxed);
}

bool storage_is_accounted(const void *storage) { return *SLOT(accounted, storage) == storage; }
void storage_account(const void *storage) { store(SLOT(accounted, storage), storage); }

void storage_forget(const void *storage) {
  if (storage_is_accounted(storage)) store(SLOT(accounted, storage), NULL);
  if (storage_brought_at(storage)) store(&SLOT(brought, storage)->storage, NULL);
}

void storage_note_brought(const void *storage, const Site *site) {
  storage_forget(storage);
  SLOT(brought, storage)->site = site;
  store(&SLOT(brought, storage)->storage, storage);
}

const Site *storage_brought_at(const void *storage) {
  return SLOT(brought, storage)->storage == storage ? SLOT(brought, storage)->site : NULL;
}

void marks_forget_all(void) {
  for (size_t i = 0; i < COUNT(buckets); i++)
    while (buckets[i]) marks_set(buckets[i]->storage, (Marks){0});
  for (size_t i = 0; i < COUNT(accounted); i++)
    if (accounted[i]) store(&accounted[i], NULL);
  for (size_t i = 0; i < COUNT(brought); i++)
    if (brought[i].storage) store(&brought[i].storage, NULL);
}
