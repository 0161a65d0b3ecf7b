/* Counts what is watched, for `-v`. The counters are mapped from the log, so they outlast the process, and forked
 * children add to their parent's. */
#pragma once

#include "base/process.h"
#include "base/schema.h"

/* One for each `Tally`, or NULL while nothing is counted. */
extern _Atomic uint64_t *_Atomic tallies;

void tally_count(Tally what);

static inline void tally(Tally what) {
  if (__builtin_expect(tallies != NULL, false)) tally_count(what);
}
