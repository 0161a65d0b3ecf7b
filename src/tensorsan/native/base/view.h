/* Layout arithmetic on plain addresses, sizes and strides. */
#pragma once

#include "base/base.h"

#define MAX_DIMS 8
#define DEVICE_HOST (-1) /* In place of a GPU's index. */

typedef struct DType {
  char name[24];
  uint32_t itemsize;
  uint32_t float_size; /* The size of the floating-point numbers in an element, or 0. */
  bool is_index;       /* A signed integer. */
} DType;

/* One object per name, so that pointers can be compared. NULL when there are too many. */
const DType *dtype_named(const char *name, size_t itemsize);
extern const DType *dtype_byte;
static inline bool dtype_is_bool(const DType *dtype) { return !strcmp(dtype->name, "bool"); }

typedef struct {
  char *data; /* The first element. */
  char *base; /* The storage. */
  size_t storage_bytes;
  const DType *dtype;
  int ndim;
  int64_t sizes[MAX_DIMS];
  int64_t strides[MAX_DIMS]; /* In bytes. */
} View;

typedef struct {
  char *start, *end;
} Span;

static inline size_t span_bytes(Span span) { return span.end > span.start ? (size_t)(span.end - span.start) : 0; }
static inline Span span_common(Span a, Span b) { return (Span){MAX(a.start, b.start), MIN(a.end, b.end)}; }
/* The smallest span that holds both. */
static inline Span span_around(Span a, Span b) {
  if (!span_bytes(a)) return b;
  if (!span_bytes(b)) return a;
  return (Span){MIN(a.start, b.start), MAX(a.end, b.end)};
}
static inline bool spans_meet(Span a, Span b) { return span_bytes(span_common(a, b)) > 0; }
static inline bool span_holds(Span span, const char *address) { return address >= span.start && address < span.end; }
static inline Span view_storage(const View *view) { return (Span){view->base, view->base + view->storage_bytes}; }

View view_of_elements(char *base, size_t bytes, const DType *dtype);
View view_of_bytes(char *base, size_t bytes);
int64_t view_numel(const View *view);
Span view_span(const View *view);
bool view_fits(const View *view);
bool view_is_contiguous(const View *view);
/* Whether the elements leave no gap in their span, in whatever order. */
bool view_is_solid(const View *view);
bool view_covers_storage(const View *view);
bool view_equal(const View *a, const View *b);
uint64_t view_layout_hash(const View *view);

/* Visits the elements that may touch `window` in memory order, as runs of `count` elements `step` bytes apart.
 * Elements that a zero stride makes alike are visited once. Stops, and returns true, when the visitor returns true. */
typedef bool (*RunVisitor)(char *first, size_t count, size_t step, void *context);
bool view_visit(const View *view, Span window, RunVisitor visit, void *context);

/* Continues a hash with these bytes. A change of any one word changes it. */
static inline uint64_t bytes_hash(uint64_t hash, const char *at, size_t size) {
  const char *end = at + size;
  uint64_t words[8];
  if (size >= sizeof words) {
    uint64_t lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8}; /* Independent, so that the multiplications overlap. */
    for (; at + sizeof words <= end; at += sizeof words) {
      memcpy(words, at, sizeof words);
      for (int i = 0; i < 8; i++) lanes[i] = mix(lanes[i], words[i]);
    }
    for (int i = 0; i < 8; i++) hash = mix(hash, lanes[i]);
  }
  for (; at < end; at += sizeof *words) {
    *words = 0;
    memcpy(words, at, MIN(sizeof *words, (size_t)(end - at)));
    hash = mix(hash, *words);
  }
  return hash;
}

/* A hash of the view's bytes inside `window`. */
uint64_t view_hash(const View *view, Span window);
/* Copies the view's bytes inside `window` to their places in `image`, which is a copy of that window. */
void view_overlay(const View *view, Span window, char *image);
/* The first element of a signed integer view that is outside [low, high], or NULL. */
char *view_first_outside(const View *view, int64_t low, int64_t high);

typedef struct {
  int64_t low, high;
} Extremes;

/* The least and the greatest element of a signed integer view. */
Extremes view_extremes(const View *view);

static inline int64_t integer_at(const char *at, size_t itemsize) {
  return itemsize == 8   ? *(const int64_t *)at
         : itemsize == 4 ? *(const int32_t *)at
         : itemsize == 2 ? *(const int16_t *)at
                         : *(const int8_t *)at;
}
