#include "base/nans.h"

#include "base/pattern.h"

#define CHUNK_BYTES 1024

typedef struct {
  size_t unit, itemsize;
  uint64_t magnitude, infinity, quiet, own, payload;
  NanSorts seen, replaced;
  uint64_t replacement;
} Scan;

static Scan plan_scan(const DType *dtype) {
  Pattern pattern = pattern_for(dtype);
  uint64_t magnitude = ~(uint64_t)0 >> (65 - 8 * pattern.unit);
  uint64_t quiet = (uint64_t)1 << (63 - __builtin_clzll(~pattern.mask & magnitude));
  return (Scan){.unit = pattern.unit,
                .itemsize = dtype->itemsize,
                .magnitude = magnitude,
                .infinity = magnitude + 1 - 2 * quiet,
                .quiet = quiet,
                .own = pattern.bits & magnitude,
                .payload = pattern.mask & magnitude};
}

static NanSorts sort_of(const Scan *scan, uint64_t bits) {
  bits &= scan->magnitude;
  if (bits <= scan->infinity) return 0;
  if (!((bits ^ scan->own) & scan->payload)) return bits & scan->quiet ? NAN_COMPUTED : NAN_UNTOUCHED;
  return bits == (scan->infinity | scan->quiet) ? NAN_DEFAULT : NAN_OTHER;
}

/* A quick test that the compiler can vectorise. It takes a double's infinity for a NaN too. */
static bool may_have_nan(const Scan *scan, const char *start, size_t bytes) {
  int32_t any = 0;
  if (scan->unit == 2) {
    int16_t infinity = (int16_t)scan->infinity, found = 0;
    for (size_t i = 0; i < bytes / 2; i++) found |= (int16_t)(((const int16_t *)start)[i] & 0x7FFF) > infinity;
    any = found;
  } else if (scan->unit == 4) {
    for (size_t i = 0; i < bytes / 4; i++) any |= (((const int32_t *)start)[i] & 0x7FFFFFFF) > 0x7F800000;
  } else {
    for (size_t i = 0; i < bytes / 8; i++) any |= (((const int32_t *)start)[2 * i + 1] & 0x7FF00000) == 0x7FF00000;
  }
  return any;
}

#define VISIT_AS(type)                                                                              \
  for (type *number = (type *)start; number < (type *)(start + bytes); number++) {                  \
    type bits = *number;                                                                            \
    NanSorts sort = sort_of(scan, bits);                                                            \
    scan->seen |= sort;                                                                             \
    if (sort & scan->replaced) __sync_bool_compare_and_swap(number, bits, (type)scan->replacement); \
  }

static void visit_numbers(Scan *scan, char *start, size_t bytes) {
  if (!may_have_nan(scan, start, bytes)) return;
  if (scan->unit == 2) VISIT_AS(uint16_t)
  if (scan->unit == 4) VISIT_AS(uint32_t)
  if (scan->unit == 8) VISIT_AS(uint64_t)
}

static bool visit_run(char *first, size_t count, size_t step, void *context) {
  Scan *scan = context;
  if (((uintptr_t)first | step) % scan->unit) return false; /* Packed records, where atomic access may fault. */
  char *end = first + count * step;
  bool is_dense = step == scan->itemsize;
  for (char *at = first; at < end; at += is_dense ? CHUNK_BYTES : step)
    visit_numbers(scan, at, is_dense ? MIN(CHUNK_BYTES, (size_t)(end - at)) : scan->itemsize);
  return false;
}

NanSorts nans_in(const View *view) {
  Scan scan = plan_scan(view->dtype);
  view_visit(view, view_span(view), visit_run, &scan);
  return scan.seen;
}

void nans_replace(const View *view, NanSorts sorts, NanSorts sort) {
  Scan scan = plan_scan(view->dtype);
  scan.replaced = sorts & ~sort;
  scan.replacement = scan.own | (sort == NAN_COMPUTED ? scan.quiet : 0);
  view_visit(view, view_span(view), visit_run, &scan);
}

bool nan_is_own(double number) {
  static const DType float64 = {.name = "float64", .itemsize = 8, .float_size = 8};
  if (number == number) return false;
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  Scan scan = plan_scan(&float64);
  return sort_of(&scan, bits) & NAN_OWN;
}
