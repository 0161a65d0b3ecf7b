#include "detect/mutation/baseline.h"

#include <stdlib.h>

typedef enum { MEASURE, SAVE, COMPARE, RESTORE, HASH_VIEW, HASH_COPY } Job;

typedef struct {
  Job job;
  size_t itemsize, done;
  char *copy;
  uint64_t hash;
} Pass;

/* Inlined for each element size, so that a strided run makes no calls. Returns whether it found a difference. */
static inline bool work_on(Pass *pass, char *at, size_t count, size_t step, size_t size) {
  char *copy = pass->copy ? pass->copy + pass->done : NULL;
  pass->done += count * size;
  switch (pass->job) {
    case MEASURE:
      break;
    case SAVE:
      for (size_t i = 0; i < count; i++) memcpy(copy + i * size, at + i * step, size);
      break;
    case COMPARE:
      for (size_t i = 0; i < count; i++)
        if (memcmp(copy + i * size, at + i * step, size)) return true;
      break;
    case RESTORE:
      for (size_t i = 0; i < count; i++) memcpy(at + i * step, copy + i * size, size);
      break;
    case HASH_VIEW:
      for (size_t i = 0; i < count; i++) pass->hash = bytes_hash(pass->hash, at + i * step, size);
      break;
    case HASH_COPY:
      for (size_t i = 0; i < count; i++) pass->hash = bytes_hash(pass->hash, copy + i * size, size);
      break;
  }
  return false;
}

static bool work_on_run(char *first, size_t count, size_t step, void *context) {
  Pass *pass = context;
  if (step == pass->itemsize) return work_on(pass, first, 1, 0, count * step);
  if (pass->itemsize == 2) return work_on(pass, first, count, step, 2);
  if (pass->itemsize == 4) return work_on(pass, first, count, step, 4);
  if (pass->itemsize == 8) return work_on(pass, first, count, step, 8);
  return work_on(pass, first, count, step, pass->itemsize);
}

/* A view without gaps is taken as its span, so elements that overlap are taken once. */
static bool walk(Pass *pass, const View *view) {
  Span span = view_span(view);
  pass->itemsize = view->dtype->itemsize;
  return view_is_solid(view) ? work_on(pass, span.start, 1, 0, span_bytes(span))
                             : view_visit(view, span, work_on_run, pass);
}

static uint64_t hash_of(const View *view, char *copy) {
  Pass pass = {.job = copy ? HASH_COPY : HASH_VIEW, .copy = copy};
  walk(&pass, view);
  return pass.hash;
}

size_t baseline_bytes(const View *view) {
  Pass pass = {.job = MEASURE};
  walk(&pass, view);
  return pass.done;
}

Baseline baseline_take(const View *view, bool with_copy) {
  char *copy = with_copy ? malloc(baseline_bytes(view)) : NULL;
  if (copy) walk(&(Pass){.job = SAVE, .copy = copy}, view);
  return (Baseline){copy, copy ? 0 : hash_of(view, NULL)};
}

bool baseline_differs(const Baseline *baseline, const View *view, Span window) {
  if (!baseline->copy) return hash_of(view, NULL) != baseline->hash;
  if (!view_is_solid(view)) return walk(&(Pass){.job = COMPARE, .copy = baseline->copy}, view);
  Span span = view_span(view), part = span_common(span, window);
  return span_bytes(part) && memcmp(baseline->copy + (part.start - span.start), part.start, span_bytes(part));
}

void baseline_restore(const Baseline *baseline, const View *view) {
  walk(&(Pass){.job = RESTORE, .copy = baseline->copy}, view);
}

void baseline_shrink(Baseline *baseline, const View *view) {
  baseline->hash = hash_of(view, baseline->copy);
  free(baseline->copy);
  baseline->copy = NULL;
}
