/* One flag for each element of a shape, held as a view of bytes so that it broadcasts as tensors do. */
#pragma once

#include "base/view.h"

#define MAX_FLAGS (4 * MIB)

/* Walks a view's elements in the order of their indices. */
typedef struct {
  const View *view;
  char *at;
  int64_t index[MAX_DIMS];
} Cursor;

static inline Cursor cursor_on(const View *view) { return (Cursor){.view = view, .at = view->data}; }

static inline void cursor_next(Cursor *cursor) {
  const View *view = cursor->view;
  for (int d = view->ndim - 1; d >= 0; d--) {
    cursor->at += view->strides[d];
    if (++cursor->index[d] < view->sizes[d]) return;
    cursor->at -= view->sizes[d] * view->strides[d];
    cursor->index[d] = 0;
  }
}

/* Cleared flags with the sizes of `shape`. Their `data` is NULL if there would be more than MAX_FLAGS. */
View flags_new(const View *shape);
/* A single flag that is set, or clear, and so stands for any shape. */
View flags_uniform(bool value);
void flags_free(View *flags);
size_t flags_count(const View *flags);

/* Widens the sizes of `shape` to hold those of `view`, by torch's rule. False if the two do not broadcast. */
bool shape_include(View *shape, const View *view);
/* Gives `view` the sizes of `shape`, with zero strides. False if it does not fit. */
bool view_broadcast(View *view, const View *shape);
/* Flags of the same rank in which each dimension in the bit mask `dims` has size 1, set where any was. */
View flags_reduce(const View *flags, unsigned dims);
