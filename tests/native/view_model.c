/* Random views against a map of their bytes that is made element by element. */
#include "detect/mutation/baseline.c"
#include "model.h"
#include "base/pattern.h"

#define BYTES 8192

static _Alignas(64) char storage[BYTES];
static bool in_view[BYTES];

static void mark(const View *view, int d, char *at) {
  if (d == view->ndim) return (void)memset(in_view + (at - storage), 1, view->dtype->itemsize);
  for (int64_t i = 0; i < view->sizes[d]; i++) mark(view, d + 1, at + i * view->strides[d]);
}

static View random_view(uint64_t *seed) {
  static const char *const names[] = {"int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"};
  size_t choice = below(seed, 8), itemsize = (size_t[]){1, 2, 4, 8, 2, 2, 4, 8}[choice];
  View view = {storage + BYTES / 2, storage, BYTES, dtype_named(names[choice], itemsize), (int)below(seed, 4), {0}, {0}};
  for (int d = 0; d < view.ndim; d++) {
    view.sizes[d] = (int64_t)below(seed, 7);
    view.strides[d] = ((int64_t)below(seed, 24) - 6) * (int64_t)itemsize;
  }
  if (view.ndim == 1 && below(seed, 2)) view.sizes[0] = (int64_t)below(seed, 500), view.strides[0] = (int64_t)itemsize;
  return view;
}

static void check_layout(uint64_t *seed, View view) {
  Span span = view_span(&view), window = {storage + BYTES / 2 - 100 + below(seed, 200), NULL};
  window.end = window.start + below(seed, 300);
  size_t covered = 0;
  for (size_t i = 0; i < BYTES; i++) covered += in_view[i];
  EXPECT(!covered == !span_bytes(span));
  EXPECT(!covered || (in_view[span.start - storage] && in_view[span.end - 1 - storage]));
  EXPECT(!view_is_solid(&view) || covered == span_bytes(span));
  EXPECT(!view_is_contiguous(&view) || covered == (size_t)view_numel(&view) * view.dtype->itemsize);

  char image[300] = {0};
  memset(storage, 1, BYTES);
  view_overlay(&view, window, image);
  for (char *at = window.start; at < window.end; at++) EXPECT(image[at - window.start] == in_view[at - storage]);

  uint64_t hash = view_hash(&view, window);
  char *changed = window.start - 4 + below(seed, span_bytes(window) + 8);
  *changed = 2;
  EXPECT((view_hash(&view, window) != hash) == (in_view[changed - storage] && span_holds(window, changed)));

  EXPECT(view_fits(&view));
  view.storage_bytes = (size_t)(span.end - storage) - 1;
  EXPECT(view_fits(&view) == !covered);
}

static void check_searches(uint64_t *seed, const View *view) {
  Span span = view_span(view);
  char *word = storage + BYTES / 2 - 64 + 8 * below(seed, below(seed, 2) ? 32 : 400);
  bool is_hit = memchr(in_view + (word - storage), 1, 8);
  memset(storage, 0, BYTES);
  EXPECT(!pattern_find(view, span, view->dtype, PATTERN_ANY));
  pattern_fill((Span){word, word + 8}, view->dtype);
  char *found = pattern_find(view, span, view->dtype, PATTERN_ANY);
  EXPECT(!found == !is_hit && (!found || span_holds((Span){word, word + 8}, found)));
  EXPECT(!pattern_find(view, span, view->dtype, PATTERN_COMPUTED));
  if (view->dtype->is_index) EXPECT(!view_first_outside(view, 0, 0) == !is_hit);
  if (view->dtype->is_index && view_numel(view)) {
    Extremes range = view_extremes(view);
    EXPECT(!view_first_outside(view, range.low, range.high));
    EXPECT(view_first_outside(view, range.low + 1, range.high) && view_first_outside(view, range.low, range.high - 1));
  }
  EXPECT(!pattern_count(view, view->dtype, NULL) == !is_hit);
}

static void check_baseline(uint64_t *seed, const View *view) {
  if (!view_numel(view)) return;
  static char before[BYTES];
  for (size_t i = 0; i < BYTES; i++) before[i] = storage[i] = (char)(i * 7 + i / 251);
  Span span = view_span(view);
  Baseline copy = baseline_take(view, true), hash = baseline_take(view, false);
  EXPECT(!baseline_differs(&copy, view, span) && !baseline_differs(&hash, view, span));
  char *changed = span.start - 4 + below(seed, span_bytes(span) + 8);
  bool is_hit = in_view[changed - storage];
  *changed ^= 1 << below(seed, 7);
  EXPECT(baseline_differs(&copy, view, (Span){changed, changed + 1}) == is_hit);
  EXPECT(baseline_differs(&hash, view, span) == is_hit);
  baseline_restore(&copy, view);
  EXPECT(!memcmp(before, storage, BYTES) == is_hit);
  baseline_shrink(&copy, view);
  EXPECT(copy.hash == hash.hash);
}

int main(void) {
  uint64_t seed = 1;
  for (int round = 0; round < 20000; round++) {
    View view = random_view(&seed);
    memset(in_view, 0, BYTES);
    mark(&view, 0, view.data);
    check_layout(&seed, view);
    check_searches(&seed, &view);
    check_baseline(&seed, &view);
  }
  puts("ok");
}
