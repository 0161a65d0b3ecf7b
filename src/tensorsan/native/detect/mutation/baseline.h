/* What a view held at one moment: a copy, or where there is no room for that, a hash. */
#pragma once

#include "base/view.h"

typedef struct {
  char *copy; /* The elements in memory order, or NULL. */
  uint64_t hash;
} Baseline;

/* The size of a copy. */
size_t baseline_bytes(const View *view);
Baseline baseline_take(const View *view, bool with_copy);
/* Whether the view has changed. It may look only inside `window`. */
bool baseline_differs(const Baseline *baseline, const View *view, Span window);
/* Writes the copy back. */
void baseline_restore(const Baseline *baseline, const View *view);
/* Replaces the copy with its hash. */
void baseline_shrink(Baseline *baseline, const View *view);
