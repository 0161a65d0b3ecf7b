#include "sampling.h"

#include "boundary.h"

#define FIRST_CALLS 2
#define FIRST_SHAPES 8
#define FACT_BITS 4096
#define COMPARED_ARGUMENTS 8
#define PAIRED_NUMBERS 6
#define SCANNED_INDICES 8192
#define WAYS 16

typedef struct {
  uint64_t key, calls, shapes[FIRST_SHAPES];
  uint64_t last_numbers, last_sizes; /* Hashes. */
  uint64_t steady_calls;             /* How many calls in a row have had those numbers. */
  uint64_t facts[FACT_BITS / 64];
  bool requested;
} History;

static History histories[8192];
static _Atomic uint64_t all_calls;

uint64_t sampling_calls(void) { return atomic_load_explicit(&all_calls, memory_order_relaxed); }

/* Keys are made from addresses, which differ from run to run. So two may share an entry only once the table is full. */
static History *history_of(uint64_t key) {
  History *past = NULL;
  for (size_t way = 0; way < WAYS; way++) {
    past = &histories[(key + way) % COUNT(histories)];
    if (past->key == key) return past;
    if (!past->key) break;
  }
  *past = (History){.key = key};
  return past;
}

void sampling_request(uint64_t key) { history_of(key)->requested = true; }

static bool learn(History *past, uint64_t fact) {
  uint64_t *word = &past->facts[fact % FACT_BITS / 64], bit = (uint64_t)1 << fact % 64, known = *word;
  *word |= bit;
  return !(known & bit);
}

/* The bytes from the address that the callee gets to the end of the storage. */
static int64_t room_of(const Argument *argument) {
  const View *view = &argument->view;
  return view->base + view->storage_bytes - (argument->vague ? argument->address : view->data);
}

/* Whether `value`, for the first time, reaches or passes one of the arguments' sizes: along a dimension, or in all, in
 * elements or in bytes. `subject` tells the call's numbers apart. */
static bool reaches_new_size(History *past, const Arguments *arguments, uint64_t subject, int64_t value,
                             bool is_total) {
  bool is_new = false;
  for (int i = 0; i < LESSER(arguments->count, COMPARED_ARGUMENTS); i++) {
    const View *view = &arguments->items[i].view;
    int64_t room = room_of(&arguments->items[i]);
    int64_t sizes[3 + MAX_DIMS] = {room, room / view->dtype->itemsize, view_numel(view)};
    int count = 3;
    for (int d = 0; !is_total && view->ndim > 1 && d < view->ndim; d++) sizes[count++] = view->sizes[d];
    for (int n = 0; n < count; n++)
      if (value >= sizes[n] + is_total)
        is_new |= learn(past, mix(mix(subject, (uint64_t)(i * 64 + n + 3)), value > sizes[n]));
  }
  return is_new;
}

/* An overrun that comes late in a run comes with an index or a count that, for the first time, is zero or negative, or
 * reaches or passes some size. */
static bool has_new_bound(History *past, const Arguments *arguments, uint64_t subject, int64_t low, int64_t high) {
  bool is_new = low <= 0 && learn(past, mix(subject, low < 0));
  return reaches_new_size(past, arguments, subject, high, false) || is_new;
}

/* Or two numbers pass a size together, as an offset and a count do, or rows and columns. */
static bool has_new_pair(History *past, const Arguments *arguments) {
  bool is_new = false;
  for (int i = 0; i < LESSER(arguments->number_count, PAIRED_NUMBERS); i++)
    for (int j = 0; j < i; j++) {
      int64_t a = arguments->numbers[i], b = arguments->numbers[j];
      uint64_t subject = mix(2, (uint64_t)(i * PAIRED_NUMBERS + j));
      is_new |= reaches_new_size(past, arguments, subject, a + b, true);
      is_new |= reaches_new_size(past, arguments, ~subject, a * b, true);
    }
  return is_new;
}

static bool has_new_numbers(History *past, const Arguments *arguments, uint64_t sizes) {
  uint64_t numbers = 1;
  for (int i = 0; i < arguments->number_count; i++) numbers = mix(numbers, (uint64_t)arguments->numbers[i]);
  FOR_ARGUMENTS (argument, arguments) sizes = mix(sizes, (uint64_t)room_of(argument));
  bool has_changed = numbers != past->last_numbers;
  /* Numbers that have long been the same may mean anything, so their first few changes are tried. */
  bool is_new = has_changed && past->steady_calls > FIRST_CALLS && learn(past, mix(3, numbers % FIRST_SHAPES));
  past->steady_calls = has_changed ? 1 : past->steady_calls + 1;
  if (!has_changed && sizes == past->last_sizes) return false;
  past->last_numbers = numbers;
  past->last_sizes = sizes;
  for (int i = 0; i < arguments->number_count; i++)
    is_new |= has_new_bound(past, arguments, mix(1, (uint64_t)i), arguments->numbers[i], arguments->numbers[i]);
  return has_new_pair(past, arguments) || is_new;
}

static bool has_new_indices(History *past, const Arguments *arguments) {
  bool is_new = false;
  for (int i = 0; i < LESSER(arguments->count, COMPARED_ARGUMENTS); i++) {
    const Argument *argument = &arguments->items[i];
    const View *view = &argument->view;
    if (!view->dtype->is_index || view_numel(view) > SCANNED_INDICES || !argument_is_readable(argument)) continue;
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
  History *past = history_of(key);
  atomic_store_explicit(&all_calls, sampling_calls() + 1, memory_order_relaxed);
  uint64_t calls = ++past->calls;
  bool is_power_of_eight = !(calls & (calls - 1)) && __builtin_ctzll(calls) % 3 == 0;
  bool is_due = past->requested || calls <= FIRST_CALLS || is_power_of_eight;
  past->requested = false;
  is_due |= has_new_shape(past, shape);
  is_due |= !settings.light && has_new_numbers(past, &boundary->arguments, shape);
  is_due |= !settings.light && has_new_indices(past, &boundary->arguments);
  return is_due;
}
