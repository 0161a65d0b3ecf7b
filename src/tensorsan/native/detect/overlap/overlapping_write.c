/* overlapping-write: an operator's output overlaps itself or an input, and that changes the result.
 *
 * Many such calls are harmless, so a layout is no proof. A sandbox runs the operator on operands that have been moved
 * apart, and its result is compared with the real one. Where there can be no sandbox, Python runs it on clones.
 * The reader decides exactly which operands share bytes. */
#include <stdlib.h>
#include <unistd.h>

#include "base/flags.h"
#include "base/pages.h"
#include "call/as_python.h"
#include "call/device.h"
#include "call/operands.h"
#include "call/operators.h"
#include "call/overlaps.h"
#include "context/callback.h"
#include "context/torch_state.h"
#include "detect/detector.h"
#include "detect/replay.h"
#include "log/budget.h"
#include "log/verdict.h"

#define MAX_SUSPECTS 8
#define MAX_STORAGE_BYTES (256 * MIB)
#define MAX_ELEMENTS ((int64_t)1 << 26)
#define HANG_SECONDS 20 /* Of processor time. */
#define ALIGNMENT 64    /* Kernels round differently at other alignments. */

typedef enum {
  PROOF_NONE,   /* There could be no replay. */
  PROOF_DIGEST, /* The real result has to match the replay's. */
  PROOF_CLONES, /* Or that of Python's. */
  PROOF_CONTRACT,
} Proof;

typedef struct {
  int count;                             /* 0 if nothing may overlap. */
  const Operand *suspects[MAX_SUSPECTS]; /* The output, and then the inputs that it may overlap. */
  bool has_one_tensor_twice;             /* A sandbox cannot move that apart from itself. */
  Proof proof;
  uint64_t digest;
} Overlap;

CALL_STATE(Overlap, overlap_of)

/* For each line and operator. */
static const Budget first_calls = {
    .first = 8,
    .then_powers = 2,
    .what = "overlapping-write in some calls",
    .why = "after a line's first 8 calls whose operands may overlap, ever fewer are checked"};
static _Atomic uint64_t calls_by_line[4096];

/* Set only in the sandbox. */
static const Call *replayed;
static int answer_pipe;

/* ---- the suspects ---- */

/* BLAS forbids an output that is also a factor. The `self` of `addmm` and its like is only added. */
static bool is_factor(const Call *call, const Operand *input) {
  static const char *const products[] = {"aten::mm",    "aten::bmm",    "aten::mv",      "aten::_int_mm",
                                         "aten::addmm", "aten::addbmm", "aten::baddbmm", "aten::addmv"};
  for (size_t i = 0; i < COUNT(products); i++) {
    if (!starts_with(call->name, products[i])) continue;
    const char *ending = call->name + strlen(products[i]);
    if (!*ending || !strcmp(ending, "_")) return input->position > 0 || !strstr(call->name, "add");
  }
  return false;
}

static bool is_read(const Operand *operand) {
  return operand->condition == OPERAND_SOUND && operand->use >= USE_READ && operand->use <= USE_MOVE;
}

static void consider_input(Overlap *overlap, const Call *call, const Operand *input) {
  const Operand *output = overlap->suspects[0];
  if (!is_read(input) || input->device != output->device || !views_may_share_bytes(&output->view, &input->view)) return;
  if (view_equal(&input->view, &output->view)) {
    /* That is how most operators work in place. One that moves elements around may not. */
    bool works_in_place = output->use == USE_UPDATE || call->op->flags & OPERATOR_POINTWISE;
    if (is_factor(call, input) && view_numel(&output->view) > 1)
      overlap->proof = PROOF_CONTRACT;
    else if (works_in_place || output->use != USE_OVERWRITE || call->op->flags & OPERATOR_CONVERTS)
      return;
    overlap->has_one_tensor_twice |= input->tensor == output->tensor;
  }
  if (overlap->count < MAX_SUSPECTS) overlap->suspects[overlap->count++] = input;
}

static bool find_suspects(Overlap *overlap, const Call *call, const Operand *output, Values inputs) {
  overlap->suspects[0] = output;
  overlap->count = 1;
  overlap->proof = PROOF_NONE;
  overlap->has_one_tensor_twice = false;
  /* The lists of a `_foreach_` operator are equally long, and each output goes with the items at its own place. */
  Values list = value_items(&inputs.start[output->position]);
  ptrdiff_t step = list.end - list.start;
  for (ptrdiff_t i = output->item; i < call->inputs.count; i += step)
    consider_input(overlap, call, &call->inputs.items[i]);
  if (overlap->count > 1) return true;
  bool only_fills = !strcmp(call->name, "aten::fill_") || strstr(call->name, "zero_");
  return !only_fills && view_may_overlap_itself(&output->view) && view_numel(&output->view);
}

/* ---- the replay ---- */

/* Of the elements in the order of their indices, so that it does not depend on the layout. */
static uint64_t digest_of(const TensorImpl *tensor) {
  View view;
  if (!tensor_read(tensor, &view) || !view_fits(&view)) return 0;
  uint64_t digest = 1;
  Cursor element = cursor_on(&view);
  for (int64_t left = view_numel(&view); left > 0; left--, cursor_next(&element))
    digest = bytes_hash(digest, element.at, view.dtype->itemsize);
  return digest;
}

/* Gives the tensor a copy of its elements, with the layout of `moved`. An operator checks its views against their
 * storages, so the copy has to lie in the same storage, which grows for it. */
static void move_to_copy(const Operand *operand, View moved) {
  const void *storage = operand->storage;
  View now;
  if (!tensor_read(operand->tensor, &now)) _exit(0);
  size_t offset = round_up(now.storage_bytes, ALIGNMENT) + (size_t)(now.data - now.base) % ALIGNMENT;
  size_t bytes = offset + span_bytes(view_span(&moved));
  char *grown = pages_table(bytes + ALIGNMENT);
  if (!grown) _exit(0);
  grown += (uintptr_t)now.base % ALIGNMENT;
  memcpy(grown, now.base, now.storage_bytes);
  moved.data = grown + offset;
  Cursor from = cursor_on(&now), to = cursor_on(&moved);
  for (int64_t left = view_numel(&now); left > 0; left--, cursor_next(&from), cursor_next(&to))
    memcpy(to.at, from.at, now.dtype->itemsize);
  *storage_data(storage) = grown;
  FIELD_AT(size_t, storage, storage_bytes) = bytes;
  FIELD_AT(size_t, operand->tensor, tensor_offset) = offset / now.dtype->itemsize;
  if (tensor_ndim(operand->tensor) != moved.ndim) _exit(0);
  for (int d = 0; d < moved.ndim; d++) tensor_strides(operand->tensor)[d] = moved.strides[d] / now.dtype->itemsize;
}

static void move_apart(const Overlap *overlap) {
  for (int i = 1; i < overlap->count; i++) move_to_copy(overlap->suspects[i], overlap->suspects[i]->view);
  View dense = overlap->suspects[0]->view;
  if (!view_may_overlap_itself(&dense)) return;
  int64_t stride = dense.dtype->itemsize;
  for (int d = dense.ndim - 1; d >= 0; d--) {
    dense.strides[d] = stride;
    stride *= dense.sizes[d];
  }
  move_to_copy(overlap->suspects[0], dense);
}

static bool is_small_and_exclusive(const Overlap *overlap) {
  for (int i = 0; i < overlap->count; i++) {
    const Operand *operand = overlap->suspects[i];
    bool is_small = operand->view.storage_bytes <= MAX_STORAGE_BYTES && view_numel(&operand->view) <= MAX_ELEMENTS;
    bool is_exclusive = !operand->block.block || !operand->block.block->reach.has_unseen_writers;
    if (!is_small || !is_exclusive) return false;
  }
  return true;
}

/* Returns twice. The sandbox goes on into the operator, and ends in `after_operator`. */
static void replay(const Call *call, Overlap *overlap) {
  Span output = view_storage(&overlap->suspects[0]->view);
  Sandbox sandbox;
  if (!replay_fork(&sandbox, &output, 1)) return;
  if (!sandbox.pid) {
    replayed = call;
    answer_pipe = sandbox.pipe;
    move_apart(overlap);
    return;
  }
  char answer[2 * sizeof overlap->digest];
  size_t length;
  if (sandbox_finish(&sandbox, answer, sizeof answer, HANG_SECONDS, &length) || length != sizeof overlap->digest)
    return;
  memcpy(&overlap->digest, answer, length);
  overlap->proof = PROOF_DIGEST;
}

static void replay_on_clones(Thread *thread, const Call *call, Overlap *overlap, Values inputs) {
  const Operand *output = overlap->suspects[0];
  if (!operand_is_on_host(output) && !backend->wait(output->device)) return;
  long verdict = callback_ask(thread, CLONE_UNKNOWN, "run_on_clones", "ssO&ii", call->op->name, call->op->overload,
                              values_as_python_anywhere, &inputs, output->position, output->item);
  if (verdict == CLONE_SAME) overlap->count = 0;
  if (verdict == CLONE_PENDING) overlap->proof = PROOF_CLONES;
}

static void seek_proof(Thread *thread, const Call *call, Overlap *overlap, Values inputs) {
  if (!is_small_and_exclusive(overlap)) return;
  bool may_fork = operand_is_on_host(overlap->suspects[0]) && !threads_busy(thread) && device_count_if_started() < 0;
  if (may_fork && !overlap->has_one_tensor_twice)
    replay(call, overlap);
  else
    replay_on_clones(thread, call, overlap, inputs);
}

/* ---- the hooks ---- */

static void before_operator(Thread *thread, Call *call, Values inputs) {
  Overlap *overlap = overlap_of(call);
  bool is_suspect = false;
  FOR_OPERANDS (operand, &call->inputs)
    if (!is_suspect && use_writes(operand->use) && operand->condition == OPERAND_SOUND)
      is_suspect = find_suspects(overlap, call, operand, inputs);
  const Call *parent = is_suspect ? call_parent(thread, call) : NULL;
  bool is_torchs_derivative = parent && parent->kind == CALL_NODE && !parent->is_extension_node;
  if (!is_suspect || is_torchs_derivative || !call->opaque || is_sandboxed) {
    overlap->count = 0;
    return;
  }
  uint64_t line = mix_text(site_hash(call_site(call)), call->name);
  uint64_t calls = ++calls_by_line[line % COUNT(calls_by_line)];
  /* Most operators that get one tensor twice work in place, so that alone is no suspicion to speak of. */
  bool is_usual = overlap->has_one_tensor_twice && overlap->proof == PROOF_NONE;
  if (is_usual ? !budget_has_room(&first_calls, calls) : !budget_allows(&first_calls, calls))
    overlap->count = 0;
  else if (overlap->proof == PROOF_NONE)
    seek_proof(thread, call, overlap, inputs);
  if (is_usual && overlap->proof == PROOF_NONE) overlap->count = 0;
}

static void after_operator(Thread *thread, Call *call, Values outputs UNUSED) {
  const Overlap *overlap = overlap_of(call);
  if (!overlap->count) return;
  /* torch refuses many overlaps itself. */
  bool has_result = !torch_is_raising();
  uint64_t digest =
      has_result && (call == replayed || overlap->proof == PROOF_DIGEST) ? digest_of(overlap->suspects[0]->tensor) : 0;
  if (call == replayed) _exit(!has_result || write(answer_pipe, &digest, sizeof digest) < 0);
  if (!has_result || (overlap->proof == PROOF_DIGEST && digest == overlap->digest)) return;
  if (overlap->proof == PROOF_CLONES && callback_ask(thread, CLONE_SAME, "compare_with_clones", "()") == CLONE_SAME)
    return;

  /* The reader may find that these layouts share no byte, so other layouts on this line are no repeats. */
  OperandRecord records[MAX_SUSPECTS];
  uint64_t layouts = 0;
  for (int i = 0; i < overlap->count; i++) {
    const View *view = &overlap->suspects[i]->view;
    records[i] = operand_record(overlap->suspects[i]);
    layouts = mix(mix(layouts, view_layout_hash(view)), (uint64_t)(view->data - view->base));
  }
  OperandsEvent event = {.kind = KIND_OVERLAPPING_WRITE,
                         .note = overlap->proof == PROOF_NONE,
                         .device = gpu_of(overlap->suspects[0]->device),
                         .operands = {records, overlap->count}};
  verdict_report(&OperandsEvent_schema, &event, layouts);
}

DETECTOR(.order = ORDER_LAST + 1, .needs_any = HAS_WRITE, .before_operator = before_operator,
         .after_operator = after_operator);
