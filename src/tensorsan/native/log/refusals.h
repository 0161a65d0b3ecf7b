/* Counts torch's own errors by their line. Any of them may be the one that nothing catches, so each gets a record of
 * its own, up to a limit. The one after that says that the later ones are unexplained. */
#pragma once

#include "context/sites.h"

#define REFUSALS_PER_LINE 32

typedef struct {
  const Site *_Atomic site;
  _Atomic uint64_t count;
} RefusalCount;

typedef RefusalCount RefusalCounts[256];

static inline RefusalCount *refusals_here(RefusalCounts *counts) {
  const Site *site = site_current();
  RefusalCount *slot = SLOT(*counts, site);
  if (atomic_exchange(&slot->site, site) != site) slot->count = 0;
  return slot;
}
