#include "sampling.h"

#include "boundary.h"

#define FIRST_CALLS 2
#define FIRST_SHAPES 8
#define FACT_BITS 512
#define COMPARED_ARGUMENTS 8
#define SCANNED_INDICES 8192

typedef struct {
  uint64_t key, calls, shapes[FIRST_SHAPES], facts[FACT_BITS / 64];
  bool requested;
} History;

/* A slot that two keys share only costs an extra inspection. */
static History histories[2048];

void sampling_request(uint64_t key) { histories[key % COUNT(histories)].requested = true; }

static bool learn(History *past, uint64_t fact) {
  uint64_t *word = &past->facts[fact % FACT_BITS / 64], bit = (uint64_t)1 << fact % 64, known = *word;
  *word |= bit;
  return !(known & bit);
}

/* An overrun that comes late in a run comes with an index or a count that, for the first time, is zero or negative, or
 * reaches or passes some size. `subject` tells the call's numbers apart. */
static bool has_new_bound(History *past, const Arguments *arguments, uint64_t subject, int64_t low, int64_t high) {
  bool is_new = low <= 0 && learn(past, mix(subject, low < 0));
  for (int i = 0; i < LESSER(arguments->count, COMPARED_ARGUMENTS); i++) {
    const View *view = &arguments->items[i].view;
    for (int d = view->ndim > 1 ? -1 : 0; d < view->ndim; d++) {
      int64_t size = d < 0 ? view_numel(view) : view->sizes[d];
      if (high >= size) is_new |= learn(past, mix(mix(subject, (uint64_t)(i * 16 + d + 3)), high > size));
    }
  }
  return is_new;
}

static bool has_new_numbers(History *past, const Arguments *arguments) {
  bool is_new = false;
  for (int i = 0; i < arguments->number_count; i++)
    is_new |= has_new_bound(past, arguments, mix(1, (uint64_t)i), arguments->numbers[i], arguments->numbers[i]);
  for (int i = 0; i < LESSER(arguments->count, COMPARED_ARGUMENTS); i++) {
    const Argument *argument = &arguments->items[i];
    const View *view = &argument->view;
    if (!view->dtype->is_index || view_numel(view) > SCANNED_INDICES || !argument->block.block ||
        !argument_is_readable(argument))
      continue;
    Extremes found = view_extremes(view);
    is_new |= has_new_bound(past, arguments, mix(1000, (uint64_t)i), found.low, found.high);
  }
  return is_new;
}

static bool has_new_shape(History *past, uint64_t shape) {
  for (int i = 0; i < FIRST_SHAPES && past->shapes[i] != shape; i++)
    if (!past->shapes[i]) return past->shapes[i] = shape, true;
  return false;
}

bool sampling_is_due(Call *call) {
  Boundary *boundary = call->boundary;
  uint64_t key = mix_pointer(mix_pointer(mix_pointer(1, call_site(call)), call->name), call->code);
  if (!boundary->arguments.count) key = mix(key, boundary->arguments.holders);
  uint64_t shape = 1;
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    const View *view = &argument->view;
    key = mix(mix_pointer(key, view->dtype),
              view_is_contiguous(view) + 2u * view_is_solid(view) + 4u * (view->data == view->base));
    shape = mix(shape, view_layout_hash(view));
  }
  boundary->key = key;
  History *past = &histories[key % COUNT(histories)];
  if (past->key != key) *past = (History){.key = key};
  uint64_t calls = ++past->calls;
  bool is_power_of_eight = !(calls & (calls - 1)) && __builtin_ctzll(calls) % 3 == 0;
  bool is_due = past->requested || calls <= FIRST_CALLS || is_power_of_eight;
  past->requested = false;
  is_due |= has_new_shape(past, shape);
  is_due |= !settings.light && has_new_numbers(past, &boundary->arguments);
  return is_due;
}
