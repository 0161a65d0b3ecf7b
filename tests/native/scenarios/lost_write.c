#include "harness.h"

DEFINE_OPERATOR(reshape, OPERATOR_MAY_COPY | OPERATOR_SEEMS_A_VIEW, USE_MOVE);
DEFINE_OPERATOR(to, OPERATOR_MAY_COPY, USE_MOVE);
DEFINE_OPERATOR(zero_, 0, USE_OVERWRITE);
DEFINE_OPERATOR(sum, 0, USE_READ);

static Tensor *apply(const Operator *op, Tensor *x) {
  Running running = {0};
  operator_begin(&running, op, (Tensor *[]){x, NULL});
  running.result = op->flags & OPERATOR_MAY_COPY ? tensor_new(float32, x->size) : x;
  running_end(&running);
  return running.result;
}

#define APPLY(op, x) (HERE, apply(&op, x))

FAULTY(temporary_copy_is_written) {
  Tensor *x = ZEROS(8);
  if (is_fixed)
    APPLY(zero_, x);
  else
    DROP(APPLY(zero_, APPLY(to, x)));
}

FAULTY(named_copy_is_written) {
  Tensor *x = ZEROS(8);
  Tensor *flat = APPLY(reshape, x);
  APPLY(zero_, flat);
  if (is_fixed) APPLY(sum, flat);
  DROP(flat);
}

FAULTY(kernel_writes_to_a_copy) {
  Tensor *x = ZEROS(8);
  Tensor *flat = APPLY(reshape, x);
  FOREIGN ("scale", flat) fill(floats(flat), 8, 1);
  if (is_fixed) APPLY(sum, flat);
  DROP(flat);
}

FAULTY(source_is_read_and_then_dies_first) {
  Tensor *x = ZEROS(8);
  Tensor *flat = APPLY(reshape, x);
  APPLY(zero_, flat);
  if (!is_fixed) APPLY(sum, x);
  DROP(x);
  DROP(flat);
}

LEGAL(copy_is_dropped_without_a_write) {
  Tensor *x = ZEROS(8);
  DROP(APPLY(reshape, x));
}

LEGAL(named_conversion_is_known_to_copy) {
  Tensor *x = ZEROS(8);
  Tensor *half = APPLY(to, x);
  APPLY(zero_, half);
  DROP(half);
}

LEGAL(written_copy_goes_to_numpy) {
  Tensor *x = ZEROS(8);
  Tensor *flat = APPLY(reshape, x);
  APPLY(zero_, flat);
  NUMPY(flat);
  DROP(flat);
}

LEGAL(kernel_uses_a_copy_as_scratch_space) {
  Tensor *x = ZEROS(8), *out = ZEROS(1);
  Tensor *flat = APPLY(reshape, x);
  FOREIGN ("median", flat, out) floats(out)[0] = floats(flat)[0] = 1;
  DROP(flat);
}

LEGAL(line_has_had_its_copy_read_before) {
  Tensor *x = ZEROS(8);
  for (int step = 0; step < 2; step++) {
    Tensor *flat = APPLY(reshape, x);
    APPLY(zero_, flat);
    if (!step) APPLY(sum, flat);
    DROP(flat);
  }
}
