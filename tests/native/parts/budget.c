#include "log/budget.h"

#include "harness.h"

#define USES 300

/* Each way to be allowed, by counting upwards. */
static void allow_by_counting(const Budget *budget, bool allowed[USES]) {
  for (uint64_t use = 1; use <= budget->first; use++) allowed[use] = true;
  for (uint64_t use = budget->first; budget->then_every && use < USES; use += budget->then_every) allowed[use] = true;
  for (uint64_t use = 1; budget->then_powers && use < USES; use *= budget->then_powers) allowed[use] = true;
}

SCENARIO(budget_against_a_model) {
  static const uint64_t powers[] = {0, 2, 3, 8};
  for (uint64_t seed = 1, round = 0; round < 500; round++) {
    Budget budget = {0};
    budget.first = below(&seed, 20);
    budget.then_every = below(&seed, 2) ? below(&seed, 70) : 0;
    budget.then_powers = powers[below(&seed, COUNT(powers))];
    bool allowed[USES] = {0};
    allow_by_counting(&budget, allowed);
    for (uint64_t use = 1; use < USES; use++) EXPECT(budget_allows(&budget, use) == allowed[use]);
  }
  EXPECT(budget_allows(&(Budget){.then_powers = 8}, (uint64_t)1 << 63));
  EXPECT(!budget_allows(&(Budget){.then_powers = 8}, UINT64_MAX));
}

SCENARIO(budget_counts_what_it_refuses) {
  const Budget budget = {.first = 3, .then_every = 10, .what = "some checks", .why = "they are costly"};
  for (uint64_t use = 1; use <= 100; use++) EXPECT(budget_has_room(&budget, use) == budget_allows(&budget, use));
}
