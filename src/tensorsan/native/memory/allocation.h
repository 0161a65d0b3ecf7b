/* The history of one allocation, on the host or on a device. Valid as C and as C++. */
#pragma once

#include "base/view.h"

typedef struct Site Site;

typedef struct Place {
  const Site *site;
  const char *call; /* The name of the call that was running, if any. It is never freed. */
} Place;

/* How an address got out of torch's or NumPy's keeping. */
typedef enum {
  ESCAPE_NONE,
  ESCAPE_ADDRESS, /* Python got it as a number. */
  ESCAPE_NUMPY,   /* A tensor became an array. */
  ESCAPE_DLPACK,
  ESCAPE_BUFFER, /* A tensor was laid over it. */
  ESCAPE_CALL,   /* Foreign code was given it, or made it. */
} Escape;

typedef struct {
  uint64_t id;      /* Unlike its address, never used again. */
  uint64_t made_in; /* The serial number of the call. */
  Place made, escaped, freed;
  Escape escape;
  bool was_moved; /* It was freed because its tensor went on to other memory. */

  /* As the program first saw it, once `dtype` is set. */
  uint8_t ndim;
  const DType *dtype;
  int64_t shape[MAX_DIMS];
} Allocation;

/* Takes the dtype and shape from the first view of its `bytes`. A view of only a part gives a flat shape. */
static inline void allocation_describe(Allocation *allocation, size_t bytes, const View *view) {
  if (allocation->dtype || bytes % view->dtype->itemsize) return;
  size_t elements = bytes / view->dtype->itemsize, in_view = 1;
  for (int d = 0; d < view->ndim; d++) in_view *= (size_t)view->sizes[d];
  memcpy(allocation->shape, view->sizes, sizeof allocation->shape);
  allocation->ndim = in_view == elements ? (uint8_t)view->ndim : 1;
  if (in_view != elements) allocation->shape[0] = (int64_t)elements;
  allocation->dtype = view->dtype;
}

/* Names one allocation of the arena, as opposed to whatever uses its block later. */
typedef struct {
  struct Block *block;
  uint64_t id;
} BlockRef;
