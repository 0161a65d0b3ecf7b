#include "base/flags.h"

#include <stdlib.h>

static char uniform[2] = {0, 1};

View flags_new(const View *shape) {
  View flags = {.dtype = dtype_byte, .ndim = shape->ndim};
  size_t count = 1;
  for (int d = shape->ndim - 1; d >= 0; d--) {
    flags.sizes[d] = shape->sizes[d];
    flags.strides[d] = (int64_t)count;
    if (__builtin_mul_overflow(count, (size_t)shape->sizes[d], &count) || count > MAX_FLAGS) return (View){0};
  }
  flags.data = flags.base = calloc(count + 1, 1);
  flags.storage_bytes = count;
  return flags;
}

View flags_uniform(bool value) { return (View){.data = &uniform[value], .storage_bytes = 1, .dtype = dtype_byte}; }

void flags_free(View *flags) {
  free(flags->base);
  flags->data = flags->base = NULL;
}

size_t flags_count(const View *flags) {
  size_t count = 0;
  for (size_t i = 0; i < flags->storage_bytes; i++) count += flags->data[i] != 0;
  return count;
}

static void add_leading_dims(View *view, int ndim) {
  int added = ndim - view->ndim;
  for (int d = ndim - 1; d >= 0; d--) {
    view->sizes[d] = d < added ? 1 : view->sizes[d - added];
    view->strides[d] = d < added ? 0 : view->strides[d - added];
  }
  view->ndim = ndim;
}

bool shape_include(View *shape, const View *view) {
  add_leading_dims(shape, MAX(shape->ndim, view->ndim));
  for (int d = 0; d < view->ndim; d++) {
    int64_t *size = &shape->sizes[shape->ndim - view->ndim + d];
    if (*size == 1) *size = view->sizes[d];
    if (*size != view->sizes[d] && view->sizes[d] != 1) return false;
  }
  return true;
}

bool view_broadcast(View *view, const View *shape) {
  if (view->ndim > shape->ndim) return false;
  add_leading_dims(view, shape->ndim);
  for (int d = 0; d < shape->ndim; d++) {
    if (view->sizes[d] == shape->sizes[d]) continue;
    if (view->sizes[d] != 1) return false;
    view->sizes[d] = shape->sizes[d];
    view->strides[d] = 0;
  }
  return true;
}

View flags_reduce(const View *flags, unsigned dims) {
  View shape = *flags;
  for (int d = 0; d < shape.ndim; d++)
    if (dims >> d & 1) shape.sizes[d] = 1;
  View reduced = flags_new(&shape), target = reduced;
  if (!reduced.data || !view_broadcast(&target, flags)) return reduced;
  Cursor from = cursor_on(flags), to = cursor_on(&target);
  for (int64_t left = view_numel(flags); left--; cursor_next(&from), cursor_next(&to)) *to.at |= *from.at;
  return reduced;
}
