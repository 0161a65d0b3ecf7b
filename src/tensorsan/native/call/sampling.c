#include "call/sampling.h"

#include "call/foreign.h"
#include "call/operands.h"
#include "log/budget.h"

#define FIRST_CALLS 2
#define FIRST_SHAPES 8
#define FACT_BITS 4096
#define COMPARED_OPERANDS 8
#define PAIRED_NUMBERS 6
#define SCANNED_INDICES 8192
#define COMPARED_NUMBERS 16
#define WAYS 16

static const Budget calls_per_key = {.first = FIRST_CALLS, .then_powers = 8};
static const Budget suspicions_per_key = {.first = 4, .then_powers = 8};

/* The parts of a call that the choice rests on. */
typedef struct {
  int count, number_count;
  const Operand *items[MAX_FOREIGN_OPERANDS];
  const int64_t *numbers;
} Sample;

typedef struct {
  uint64_t key, calls, suspicions, shapes[FIRST_SHAPES];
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

void sampling_suspect(uint64_t key) {
  History *past = history_of(key);
  past->requested |= budget_allows(&suspicions_per_key, ++past->suspicions);
}

static bool learn(History *past, uint64_t fact) {
  uint64_t *word = &past->facts[fact % FACT_BITS / 64], bit = (uint64_t)1 << fact % 64, known = *word;
  *word |= bit;
  return !(known & bit);
}

/* The bytes from the address that the callee gets to the end of the storage. */
static int64_t room_of(const Operand *operand) {
  const View *view = &operand->view;
  return view->base + view->storage_bytes - (operand->is_whole_block ? operand->address : view->data);
}

/* Whether `value`, for the first time, reaches or passes one of the operands' sizes: along a dimension, or in all, in
 * elements or in bytes. `subject` tells the call's numbers apart. */
static bool reaches_new_size(History *past, const Sample *sample, uint64_t subject, int64_t value, bool is_total) {
  bool is_new = false;
  for (int i = 0; i < MIN(sample->count, COMPARED_OPERANDS); i++) {
    const View *view = &sample->items[i]->view;
    int64_t room = room_of(sample->items[i]);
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
static bool has_new_bound(History *past, const Sample *sample, uint64_t subject, int64_t low, int64_t high) {
  bool is_new = low <= 0 && learn(past, mix(subject, low < 0));
  return reaches_new_size(past, sample, subject, high, false) || is_new;
}

/* Or two numbers pass a size together, as an offset and a count do, or rows and columns. */
static bool has_new_pair(History *past, const Sample *sample) {
  bool is_new = false;
  for (int i = 0; i < MIN(sample->number_count, PAIRED_NUMBERS); i++)
    for (int j = 0; j < i; j++) {
      int64_t a = sample->numbers[i], b = sample->numbers[j];
      uint64_t subject = mix(2, (uint64_t)(i * PAIRED_NUMBERS + j));
      is_new |= reaches_new_size(past, sample, subject, a + b, true);
      is_new |= reaches_new_size(past, sample, ~subject, a * b, true);
    }
  return is_new;
}

static bool has_new_numbers(History *past, const Sample *sample, uint64_t sizes) {
  uint64_t numbers = 1;
  for (int i = 0; i < sample->number_count; i++) numbers = mix(numbers, (uint64_t)sample->numbers[i]);
  for (int i = 0; i < sample->count; i++) sizes = mix(sizes, (uint64_t)room_of(sample->items[i]));
  bool has_changed = numbers != past->last_numbers;
  /* Numbers that have long been the same may mean anything, so their first few changes are tried. */
  bool is_new = has_changed && past->steady_calls > FIRST_CALLS && learn(past, mix(3, numbers % FIRST_SHAPES));
  past->steady_calls = has_changed ? 1 : past->steady_calls + 1;
  if (!has_changed && sizes == past->last_sizes) return false;
  past->last_numbers = numbers;
  past->last_sizes = sizes;
  for (int i = 0; i < sample->number_count; i++)
    is_new |= has_new_bound(past, sample, mix(1, (uint64_t)i), sample->numbers[i], sample->numbers[i]);
  return has_new_pair(past, sample) || is_new;
}

static bool has_new_indices(History *past, const Sample *sample) {
  bool is_new = false;
  for (int i = 0; i < MIN(sample->count, COMPARED_OPERANDS); i++) {
    const Operand *operand = sample->items[i];
    const View *view = &operand->view;
    if (!view->dtype->is_index || view_numel(view) > SCANNED_INDICES || !operand_is_readable(operand)) continue;
    Extremes found = view_extremes(view);
    is_new |= has_new_bound(past, sample, mix(1000, (uint64_t)i), found.low, found.high);
  }
  return is_new;
}

static bool has_new_shape(History *past, uint64_t shape) {
  for (int i = 0; i < FIRST_SHAPES && past->shapes[i] != shape; i++)
    if (!past->shapes[i]) {
      past->shapes[i] = shape;
      return true;
    }
  return false;
}

bool sampling_is_due(Call *call) {
  ForeignCall *foreign = foreign_of(call);
  Sample sample;
  sample.count = 0;
  sample.numbers = foreign->numbers.items;
  sample.number_count = MIN(foreign->numbers.count, COMPARED_NUMBERS);
  FOR_OPERANDS (operand, &call->inputs)
    if (foreign_inspects(operand)) sample.items[sample.count++] = operand;
  if (!sample.count && !foreign->numbers.keepers) return false;

  uint64_t key = mix_pointer(mix_pointer(mix_pointer(1, call_site(call)), call->name), call->code);
  if (!sample.count) key = mix(key, foreign->numbers.keepers);
  uint64_t shape = 1;
  for (int i = 0; i < sample.count; i++) {
    const View *view = &sample.items[i]->view;
    key = mix(mix_pointer(key, view->dtype),
              view_is_contiguous(view) + 2u * view_is_solid(view) + 4u * (view->data == view->base));
    shape = mix(shape, view_layout_hash(view));
  }
  if (foreign->is_light) key = ~key; /* The first calls that full checks see are still to come. */
  foreign->key = key;
  History *past = history_of(key);
  atomic_store_explicit(&all_calls, sampling_calls() + 1, memory_order_relaxed);
  bool is_due = budget_allows(&calls_per_key, ++past->calls) || past->requested;
  past->requested = false;
  is_due |= has_new_shape(past, shape);
  is_due |= !options.light && has_new_numbers(past, &sample, shape);
  is_due |= !options.light && has_new_indices(past, &sample);
  return is_due;
}
