#include "base/tally.h"

_Atomic uint64_t *_Atomic tallies;

/* Many a fork only goes on to start another program, so a child counts once it does something. */
static atomic_bool is_new_child;

AFTER_FORK { is_new_child = true; }

void tally_count(Tally what) {
  _Atomic uint64_t *counters = tallies;
  if (!counters || is_sandboxed || is_asleep) return;
  if (is_new_child && atomic_exchange(&is_new_child, false) && what != TALLY_PROCESS) counters[TALLY_PROCESS]++;
  counters[what]++;
}
