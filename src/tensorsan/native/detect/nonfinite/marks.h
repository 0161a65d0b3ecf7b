/* What is known about each storage, by its address, on any device. */
#pragma once

#include "detect/nonfinite/origins.h"

/* ---- Marks say where the NaNs and the infinities in a storage come from. They may outlast those values. ---- */

typedef struct {
  Origin *of[SORT_COUNT];
} Marks;

/* False only if it has none. The others need `origins_lock`. */
bool marks_may_have(const void *storage);
Marks marks_get(const void *storage);
void marks_set(const void *storage, Marks marks);
/* And all that follows below. */
void marks_forget_all(void);

/* ---- Whether the marks tell all. That is known at once, also on a GPU. Forgetting it only costs a search. ---- */

bool storage_is_accounted(const void *storage);
void storage_account(const void *storage);
void storage_forget(const void *storage);
/* For memory that comes from outside torch, which is not searched until it is used: it may be a huge file. */
void storage_note_brought(const void *storage, const Site *site);
const Site *storage_brought_at(const void *storage);
