#include "detect/uninitialized/withdraw.h"

#include "base/nans.h"
#include "base/pattern.h"
#include "detect/uninitialized/fill.h"
#include "detect/uninitialized/shadow.h"

#define SURE_RUN_BYTES 8
#define FEW_ELEMENTS 1024

typedef struct {
  View whole;
  Pattern pattern;
  enum { SHORT_RUNS_UNKNOWN, SHORT_RUNS_OURS, SHORT_RUNS_DATA } short_runs;
} Withdrawal;

static uint64_t load(const char *at, size_t unit) {
  return unit == 8   ? __atomic_load_n((const uint64_t *)at, __ATOMIC_RELAXED)
         : unit == 4 ? __atomic_load_n((const uint32_t *)at, __ATOMIC_RELAXED)
                     : __atomic_load_n((const uint16_t *)at, __ATOMIC_RELAXED);
}

static bool is_pattern(const Pattern *pattern, uint64_t value) {
  return !((value ^ pattern->bits) & pattern->mask & (~(uint64_t)0 >> (64 - 8 * pattern->unit)));
}

/* Another thread may be writing its values there. */
static void zero_unit(const Pattern *pattern, char *at) {
  uint64_t value = load(at, pattern->unit);
  if (!is_pattern(pattern, value)) return;
  if (pattern->unit == 8) __sync_bool_compare_and_swap((uint64_t *)at, value, 0);
  if (pattern->unit == 4) __sync_bool_compare_and_swap((uint32_t *)at, (uint32_t)value, 0);
  if (pattern->unit == 2) __sync_bool_compare_and_swap((uint16_t *)at, (uint16_t)value, 0);
}

/* A few bytes match by chance, unless they are a NaN among numbers. */
static bool is_ours(Withdrawal *withdrawal, Span run) {
  const View *whole = &withdrawal->whole;
  if (span_bytes(run) >= SURE_RUN_BYTES) return true;
  if (!withdrawal->short_runs) {
    bool is_nan = dtype_has_nans(whole->dtype) && pattern_find(whole, run, whole->dtype, PATTERN_ANY);
    withdrawal->short_runs = is_nan ? SHORT_RUNS_OURS : SHORT_RUNS_DATA;
  }
  return withdrawal->short_runs == SHORT_RUNS_OURS;
}

static void zero_runs(Span span, void *context) {
  Withdrawal *withdrawal = context;
  const Pattern *pattern = &withdrawal->pattern;
  size_t unit = pattern->unit;
  for (char *at = (char *)round_up((uintptr_t)span.start, unit); at + unit <= span.end; at += unit) {
    char *start = at;
    while (at + unit <= span.end && is_pattern(pattern, load(at, unit))) at += unit;
    if (at == start || !is_ours(withdrawal, (Span){start, at})) continue;
    for (; start < at; start += unit) zero_unit(pattern, start);
  }
}

static void zero_pattern(Block *block, const DType *dtype, bool is_exclusive) {
  static const uint64_t zero;
  Withdrawal withdrawal = {.whole = view_of_elements(block->data, block->size, dtype), .pattern = pattern_for(dtype)};
  if (!dtype_has_nans(dtype)) {
    withdrawal.pattern.mask = ~(uint64_t)0; /* An integer that is only near it may be data. */
    /* This also finds narrow elements in a word that is partly written. */
    bool is_telling = dtype_is_bool(dtype) || view_numel(&withdrawal.whole) <= FEW_ELEMENTS;
    if (is_exclusive && is_telling && !uninit_of(block)->is_lazy &&
        uninit_is_surely_in(block, &withdrawal.whole, dtype))
      pattern_count(&withdrawal.whole, dtype, &zero);
  }
  uninit_visit_touched(block, block_span(block), zero_runs, &withdrawal);
}

void uninit_withdraw(Thread *thread, BlockRef ref) {
  Block *block = ref.block;
  if (!has_mark(block)) return;
  shadow_drop(block);
  bool is_exclusive = !block->reach.has_unseen_writers && !threads_busy(thread) && !python_has_other_threads();
  arena_pause(); /* Another thread may be freeing it. */
  const DType *dtype = block_if_live(ref) ? uninit_of(block)->dtype : NULL;
  if (dtype && !uninit_must_stay(block, dtype)) zero_pattern(block, dtype, is_exclusive);
  /* A running call may count on the mark, which means nothing without the pattern. */
  if (dtype && !threads_busy(NULL)) uninit_of(block)->dtype = NULL;
  arena_resume();
}
