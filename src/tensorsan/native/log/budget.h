/* Keeps a costly check within bounds: it runs the first few times, and then ever more rarely or not at all.
 *
 * A budget counts and never reads a clock, so the same program gets the same checks on any machine. Valid as C++. */
#pragma once

#include "base/process.h"

typedef struct {
  uint64_t first;         /* So many uses are allowed. After those, */
  uint64_t then_every;    /* one in so many, unless this is 0, */
  uint64_t then_powers;   /* and each whose number is a power of this, unless it is 0. */
  const char *what, *why; /* If set, each use that is not allowed counts as unchecked. */
} Budget;

/* Whether the budget has room for the use with this number, counted from 1. */
static inline bool budget_has_room(const Budget *budget, uint64_t use) {
  if (use <= budget->first) return true;
  if (budget->then_every && (use - budget->first) % budget->then_every == 0) return true;
  if (!budget->then_powers) return false;
  while (use % budget->then_powers == 0) use /= budget->then_powers;
  return use == 1;
}

static inline bool budget_allows(const Budget *budget, uint64_t use) {
  bool is_allowed = budget_has_room(budget, use);
  if (!is_allowed && budget->what) unchecked(budget->what, budget->why);
  return is_allowed;
}
