#include "intercept/direct/direct.h"

#include <stdlib.h>

#include "base/process.h"
#include "call/operators.h"
#include "context/torch_state.h"
#include "intercept/boxing/subscribers.h"
#include "intercept/direct/imports.h"
#include "intercept/direct/signature.h"
#include "os/patch.h"
#include "os/stack.h"
#include "pipeline/observed_call.h"

typedef struct Entry {
  OperatorCode code;
  const Operator *_Atomic op; /* Set last. */
  _Atomic uint64_t passed;    /* A bit for the hash of each form that has passed its trial. */
  atomic_bool has_failed;
  Signature signature;
} Entry;

static Entry entries[ENTRY_COUNT];
static atomic_size_t entry_count;
static atomic_bool is_on;
static char *(*demangle)(const char *, char *, size_t *, int *);

/* What the profiler hook saw of the call that is on trial. */
typedef struct {
  const Operator *op;
  const void *record;
  uint64_t inputs, outputs;
  bool has_ended;
} Trial;

THREAD_STATE(Trial, trial_of)

void direct_install(void) {
  demangle = patch_symbol("libtorch_cpu.so", "__cxa_demangle");
  if (demangle) imports_list();
  stack_hide(registers_forwarded, registers_entered);
}

void direct_switch(bool on) { is_on = on; }

static const Entry *make_entry(const Operator *op) {
  /* The hook looks out for results that this torch could not box later. See boxing/large_scalars.h. */
  if (op->returns == RETURNS_SCALAR && !torch_layout.boxes_unsigned) return NULL;
  OperatorCode code;
  Signature signature;
  char *text = imports_find(op->name, op->overload, &code) ? demangle(code.symbol, NULL, NULL, NULL) : NULL;
  bool is_readable = text && signature_parse(&signature, text, op->returns) && signature.count == op->count;
  free(text);
  size_t index = is_readable ? entry_count++ : ENTRY_COUNT;
  if (index >= ENTRY_COUNT) return NULL;
  entries[index].code = code;
  entries[index].signature = signature;
  entries[index].op = op;
  return &entries[index];
}

/* Of all that a detector can tell from the values. */
static uint64_t digest(Values values, bool has_numbers) {
  uint64_t hash = (uint64_t)(values.end - values.start);
  for (const Value *value = values.start; value < values.end; value++) {
    bool is_number = value->tag == torch_layout.tag_int || value->tag == torch_layout.tag_double;
    if (value->tag == torch_layout.tag_list)
      hash = mix(hash, digest(value_items(value), has_numbers));
    else if (value_is_tensor(value) || (has_numbers && is_number))
      hash = mix(mix(hash, value->tag), (uint64_t)value->integer);
    else
      hash = mix(hash, has_numbers && value->tag == torch_layout.tag_bool ? 2 + value->truth : !value->tag);
  }
  return hash;
}

void direct_note_start(Thread *thread, const Operator *op, const void *record, Values inputs) {
  Trial *trial = trial_of(thread);
  if (trial->op == op && !trial->record) {
    trial->record = record;
    trial->inputs = digest(inputs, true);
    return;
  }
  if (!demangle || is_sandboxed || op->flags & OPERATOR_FOREIGN) return;
  /* A call that comes this way may have just bound another import. */
  Operator *known = (Operator *)op;
  uint64_t calls = ++known->boxed_calls;
  if (calls & (calls - 1)) return;
  if (calls == 1) known->entry = make_entry(op);
  const Entry *entry = known->entry;
  if (entry) imports_redirect(&entry->code, registers_entries + (entry - entries) * ENTRY_BYTES);
}

void direct_note_end(Thread *thread, const void *record, Values outputs) {
  Trial *trial = trial_of(thread);
  if (trial->record != record || trial->has_ended) return;
  trial->outputs = digest(outputs, false);
  trial->has_ended = true;
}

static void forward(const Entry *entry, Registers *registers) {
  registers_forward(registers, entry->code.function, (size_t)entry->signature.stack_words);
}

static uint64_t bit_of(const Reading *reading) { return (uint64_t)1 << mix(0, reading->form) % 64; }

typedef struct {
  Trial *trial, outer;
} Nesting;

static void restore_trial(const Nesting *nesting) { *nesting->trial = nesting->outer; }

static void hold_trial(Thread *thread, Entry *entry, Registers *registers, Reading *reading) {
  Trial *trial = trial_of(thread);
  __attribute__((cleanup(restore_trial))) Nesting nesting = {trial, *trial};
  *trial = (Trial){.op = entry->op};
  uint64_t inputs = digest(reading->values, true), bit = bit_of(reading);
  forward(entry, registers);
  if (!trial->has_ended) return;
  if (inputs == trial->inputs &&
      digest(signature_read_results(&entry->signature, registers, reading), false) == trial->outputs)
    entry->passed |= bit;
  else
    entry->has_failed = true;
}

static int64_t sequence_of(Values inputs) {
  FOR_ITEMS (item, inputs)
    if (value_is_tensor(item)) return torch_next_node();
  return -1;
}

typedef struct {
  Thread *thread;
  const void *key;
  Values outputs; /* None if it has raised. */
} Running;

static void finish(const Running *running) {
  subscribers_skip_next(running->thread, false);
  if (!running->thread->muted) observed_call_close(running->thread, running->key, running->outputs);
}

/* Out of line, so that an operator inside another does not pay for its frame. */
__attribute__((noinline)) static void observe(Thread *thread, Frame frame, Entry *entry, Registers *registers) {
  Reading reading;
  uint64_t passed = atomic_load_explicit(&entry->passed, memory_order_relaxed);
  reading.is_careful = !passed;
  if (!signature_read_arguments(&entry->signature, registers, &reading)) return forward(entry, registers);
  if (!(passed & bit_of(&reading))) return hold_trial(thread, entry, registers, &reading);

  Call *call = observed_call_open(thread, frame, entry->op, registers, reading.values, sequence_of(reading.values));
  if (call) call->has_no_other_subscriber = true;
  __attribute__((cleanup(finish))) Running running = {thread, registers, {NULL, NULL}};
  subscribers_skip_next(thread, true);
  forward(entry, registers);
  running.outputs = signature_read_results(&entry->signature, registers, &reading);
}

void direct_enter(Registers *registers, size_t index) {
  Entry *entry = &entries[index];
  Thread *thread = is_on ? thread_if_known() : NULL;
  if (!thread || thread->muted || entry->has_failed) return forward(entry, registers);
  Frame frame = frame_current();
  /* Another subscriber, such as the profiler, makes torch box them anyway. */
  if (call_is_inside_opaque(thread, frame) || !subscribers_are_only_ours()) return forward(entry, registers);
  observe(thread, frame, entry, registers);
}

const Operator *direct_operator(size_t index, bool *has_passed, bool *has_failed) {
  if (index >= ENTRY_COUNT) return NULL;
  *has_passed = entries[index].passed;
  *has_failed = entries[index].has_failed;
  return entries[index].op;
}
