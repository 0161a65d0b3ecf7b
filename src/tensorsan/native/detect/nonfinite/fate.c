#include "detect/nonfinite/fate.h"

#include "base/process.h"
#include "log/events.h"
#include "log/verdict.h"

/* Counted in operators. A test has ended the program if so few follow it, and a suspicion stands after so many. */
#define LAST_OPERATORS 128
#define PATIENCE 100000
/* A program that skips so many steps in a row is not learning. */
#define BAD_ROOTS_IN_A_ROW 8

static _Atomic uint64_t operators, suspected_since;
static Origin *bad_root;
static int bad_roots;
/* One test of the gradients stands for all of them. */
static bool are_gradients_tested, is_scaled;

/* The parent reports its own. */
AFTER_FORK {
  for (Origin *origin = newest_origin; origin; origin = origin->older) memset(&origin->fate, 0, sizeof origin->fate);
  suspected_since = 0;
}

static void report(Origin *origin, Harm harm, const Site *harmed, bool is_note) {
  Origin *blamed = origin_blamed(origin);
  /* One value of the forward pass may get into the gradients by several ways. */
  Origin *forward =
      blamed->is_in_backward && blamed->source && blamed->source->birth >= BIRTH_DATA ? blamed->source : blamed;
  if ((blamed->fate.is_reported || forward->fate.is_reported) && !is_sandboxed) return;
  blamed->fate.is_reported = forward->fate.is_reported = !is_note;
  CallRecord calls[3][2];
  NonFiniteEvent event = {.culprit = where_site(&blamed->where),
                          .note = is_note || blamed->birth == BIRTH_PEER,
                          .origin = origin_record(blamed, calls[0]),
                          .earlier = origin_record(blamed->source, calls[1]),
                          .later = origin_record(origin != blamed ? origin : NULL, calls[2]),
                          .harm = harm,
                          .harmed = harmed,
                          .refined = blamed->refined};
  verdict_report(&NonFiniteEvent_schema, &event, 0);
}

static void suspect(Origin *origin, Harm harm, const Site *site, bool is_proven) {
  bool outranks = harm == HARM_BACKWARD ? origin->fate.harm != HARM_BACKWARD : is_proven > origin->fate.is_proven;
  outranks |= origin->fate.harm == HARM_CAST && harm != HARM_CAST;
  if (origin_blamed(origin)->fate.is_reported || (origin->fate.is_suspected && !outranks)) return;
  origin->fate.is_suspected = true;
  origin->fate.is_proven = is_proven;
  origin->fate.harm = harm;
  origin->fate.harmed = site;
  if (!suspected_since) suspected_since = operators + 1;
}

/* Also the NaN that clipping makes of an infinite gradient. */
static bool is_of_gradients(const Origin *origin) {
  return origin->is_in_backward || (origin->blames_source && is_of_gradients(origin->source));
}

static void note_test(Origin *origin, const Site *site) {
  origin->fate.is_tested = true;
  origin->fate.tested = site;
  origin->fate.tested_at = operators;
  are_gradients_tested |= is_of_gradients(origin);
}

static bool is_dropped(const Origin *origin) {
  return origin->fate.is_dropped || (is_of_gradients(origin) && is_scaled) ||
         (origin->birth == BIRTH_SPREAD && origin->source->fate.is_dropped);
}

/* Whether the program has shown that it reckons with these values. */
static bool is_handled(const Origin *origin) {
  if (origin->fate.is_tested || (is_of_gradients(origin) && are_gradients_tested)) return true;
  if (origin->fate.harm == HARM_BACKWARD) return false;
  /* Where missing values are known of, an array may keep them. One number that sums it all up may not. */
  bool is_missing = origin->birth == BIRTH_SPREAD && origin->source->fate.is_tested && view_numel(&origin->view) > 1;
  return is_missing || is_dropped(origin);
}

/* ---- the places of harm ---- */

Origin *fate_bad_root(void) { return bad_root; }

static void forget_bad_roots(void) {
  bad_root = NULL;
  bad_roots = 0;
}

static void judge_root(const Step *step, const Sample *root) {
  Origin *origin = root->marks.of[SORT_NAN] ?: root->marks.of[SORT_INFINITY];
  if (!origin) return forget_bad_roots();
  bool was_ignored = origin->fate.is_suspected && origin->fate.harm == HARM_BACKWARD && !is_handled(origin);
  bad_root = origin;
  suspect(origin, HARM_BACKWARD, where_site(&step->where), true);
  if (was_ignored || ++bad_roots == BAD_ROOTS_IN_A_ROW) report(origin, HARM_BACKWARD, where_site(&step->where), false);
}

void fate_store(const Step *step, const Sample *output, Origin *origin) {
  /* A parameter may be set to a mask, or to the logarithms of probabilities. */
  bool is_given = origin->birth == BIRTH_LITERAL || (origin->sort == SORT_INFINITY && origin->birth != BIRTH_OVERFLOW);
  if (is_sandboxed || (is_given && !origin->is_in_backward && origin != bad_root && step->only_copies)) return;
  if (origin->fate.is_suspected && origin->fate.harm == HARM_BACKWARD)
    report(origin, HARM_BACKWARD, origin->fate.harmed, false);
  else if (origin->birth != BIRTH_LITERAL)
    report(origin, output->is_statistic ? HARM_STATISTICS : HARM_PARAMETER, where_site(&step->where), false);
}

static void judge_reading(const Step *step, const Sample *input, Origin *origin) {
  Harm harm = step->harm;
  int64_t elements = view_numel(&input->view);
  if (harm == HARM_RETURNED) return report(origin, harm, NULL, false);
  if (!origin_is_accident(origin)) return;
  /* Of a list or an array, the program may use only the good part. */
  bool is_all = input->survey.count[origin->sort] >= elements;
  if (is_all || origin->sort == SORT_NAN || origin->is_in_backward || origin->value > 0)
    suspect(origin, harm, where_site(&step->where), harm != HARM_EXPORTED || is_all);
}

/* 1 / (1 + exp(-x)) is right although exp overflows. */
static void judge_divisor(const Step *step, Origin *origin) {
  if (origin && origin->birth == BIRTH_OVERFLOW && !origin->is_in_backward && !(origin->numeric & NUMERIC_GROWS_FAST))
    suspect(origin, HARM_DIVISOR, where_site(&step->where), true);
}

static void judge_pick(const Step *step, const Sample *input, Origin *origin) {
  bool is_all = input->survey.count[SORT_NAN] >= view_numel(&input->view);
  if (origin && origin_is_accident(origin) && input->is_surveyed)
    suspect(origin, HARM_INDEX, where_site(&step->where), is_all || input->view.ndim == 1);
}

/* The program may yet mask the integer, as it does a pixel that lies outside the image. With an exact infinity that
 * is the rule, as in T5's buckets of distances. */
static void judge_cast(const Step *step, Origin *origin) {
  if (origin_is_accident(origin) || (origin->birth == BIRTH_DATA && origin->sort == SORT_NAN))
    suspect(origin, HARM_CAST, where_site(&step->where), false);
}

void fate_judge_inputs(Step *step, bool keeps_nans) {
  bool is_the_programs = !*step->where.node || where_site(&step->where) != step->where.forward;
  FOR_SAMPLES (input, step) {
    if (input->is_output || !is_the_programs) continue;
    if (step->kind == STEP_HARM && step->harm == HARM_BACKWARD) return judge_root(step, input);
    if (input->is_divisor && input->is_surveyed) judge_divisor(step, input->marks.of[SORT_INFINITY]);
    if (step->numeric & NUMERIC_PICKS) judge_pick(step, input, input->marks.of[SORT_NAN]);
    for (Sort sort = 0; sort < SORT_COUNT; sort++) {
      Origin *origin = input->marks.of[sort];
      if (!origin) continue;
      if (step->kind == STEP_HARM && input->is_surveyed) judge_reading(step, input, origin);
      if (step->makes_integers && input->is_surveyed) judge_cast(step, origin);
      if (step->numeric & NUMERIC_TESTS) note_test(origin, where_site(&step->where));
      if (step->numeric & NUMERIC_UNSCALES) are_gradients_tested = is_scaled = true;
      origin->fate.is_dropped |= step->numeric & NUMERIC_SKIPS_NAN || (step->has_mask && !keeps_nans);
    }
  }
}

/* ---- what becomes of a suspicion ---- */

bool fate_is_suspected(void) { return suspected_since; }

static bool was_read(const Origin *origin) {
  Harm harm = origin->fate.harm;
  return origin->fate.is_suspected && harm != HARM_DIVISOR && harm != HARM_INDEX && harm != HARM_CAST;
}

void fate_note_test(bool is_array) {
  lock(&origins_lock);
  for (Origin *origin = newest_origin; origin; origin = origin->older) {
    if (!was_read(origin)) continue;
    note_test(origin, site_current());
    origin->fate.is_dropped |= is_array || origin->fate.harm == HARM_EXPORTED;
  }
  unlock(&origins_lock);
}

void fate_note_printed(void) {
  lock(&origins_lock);
  for (Origin *origin = newest_origin; origin; origin = origin->older)
    if (was_read(origin) && !origin->fate.is_proven) suspect(origin, HARM_PRINTED, site_current(), true);
  unlock(&origins_lock);
}

/* The earliest first, as they would have been reported at once. */
static Origin *newer_than(const Origin *origin) {
  Origin *newer = origin == newest_origin ? NULL : newest_origin;
  while (newer && newer->older != origin) newer = newer->older;
  return newer;
}

static void settle_suspicions(void) {
  for (Origin *origin = suspected_since ? newer_than(NULL) : NULL; origin; origin = newer_than(origin)) {
    if (origin->fate.is_suspected && !is_handled(origin))
      report(origin, origin->fate.harm, origin->fate.harmed, !origin->fate.is_proven);
    origin->fate.is_suspected = origin->fate.is_proven = false;
  }
  suspected_since = 0;
}

void fate_tick(void) {
  uint64_t now = atomic_fetch_add_explicit(&operators, 1, memory_order_relaxed), since = suspected_since;
  if (!since || now < since + PATIENCE || is_sandboxed) return;
  lock(&origins_lock);
  settle_suspicions();
  unlock(&origins_lock);
}

static void judge_ending(Origin *origin, bool is_failing) {
  bool is_last = origin->fate.is_tested && operators - origin->fate.tested_at <= LAST_OPERATORS;
  if (!is_last || is_dropped(origin)) return;
  bool is_loss = origin->fate.is_suspected && origin->fate.harm == HARM_BACKWARD;
  bool is_bad = origin_is_accident(origin) || is_loss;
  bool is_unwanted = origin->birth == BIRTH_EXACT || (origin->birth == BIRTH_DATA && origin->sort == SORT_NAN);
  if (is_bad || (is_failing && is_unwanted))
    report(origin, is_failing ? HARM_RAISED : HARM_FOUND, origin->fate.tested, !is_failing);
}

void fate_settle(bool is_failing) {
  if (is_sandboxed) return;
  lock(&origins_lock);
  for (Origin *origin = newest_origin; origin; origin = origin->older) judge_ending(origin, is_failing);
  settle_suspicions();
  operators += LAST_OPERATORS + 1; /* No test so far is a later ending's. */
  unlock(&origins_lock);
}

void fate_cut_short(void) {
  lock(&origins_lock);
  for (Origin *origin = newest_origin; origin; origin = origin->older) origin->fate.is_proven = false;
  settle_suspicions();
  operators += LAST_OPERATORS + 1;
  forget_bad_roots();
  unlock(&origins_lock);
}

void fate_forget(void) {
  lock(&origins_lock);
  for (Origin *origin = newest_origin; origin; origin = origin->older) memset(&origin->fate, 0, sizeof origin->fate);
  are_gradients_tested = is_scaled = false;
  forget_bad_roots();
  unlock(&origins_lock);
}
