/* Five floats leave 44 bytes of redzone before the guard. */
#include "harness.h"

DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);
DEFINE_OPERATOR(sum, 0, USE_READ);
DEFINE_OPERATOR(narrow, 0, USE_METADATA);

FAULTY(kernel_writes_past_the_end) {
  Tensor *x = ZEROS(5);
  FOREIGN ("scale", x) fill(floats(x), is_fixed ? 5 : 7, 1);
}

FAULTY(kernel_writes_far_before_the_start) {
  Tensor *x = ZEROS(5);
  FOREIGN ("scale", x) floats(x)[is_fixed ? 0 : -100] = 1;
}

FAULTY(kernel_overruns_in_light_mode) {
  options.light = true;
  Tensor *x = ZEROS(5);
  FOREIGN ("scale", x) fill(floats(x), is_fixed ? 5 : 6, 1);
}

FAULTY(kernel_overruns_in_a_loop) {
  Tensor *x = ZEROS(5);
  for (int step = 0; step < 12; step++)
    FOREIGN ("scale", x) fill(floats(x), is_fixed ? 5 : 6, 1);
}

FAULTY(operator_overruns_its_operand) {
  Tensor *x = ZEROS(5);
  OPERATOR (fill_, x) fill(floats(x), is_fixed ? 5 : 6, 1);
}

FAULTY(operator_overruns_its_result) {
  Tensor *x = ZEROS(5);
  OPERATOR (sum, x) {
    running.result = tensor_new(float32, 1);
    fill(floats(running.result), is_fixed ? 1 : 2, 1);
  }
}

FAULTY(kept_address_overruns_in_a_later_call) {
  Tensor *x = ZEROS(5), *y = ZEROS(3);
  FOREIGN ("keep", x) continue;
  FOREIGN ("step", y) fill(floats(x), is_fixed ? 5 : 6, 1);
}

static Tensor *overrun_unseen(void) {
  Tensor *x = ZEROS(5);
  fill(floats(DATA_PTR(x)), is_fixed ? 5 : 6, 1);
  return x;
}

FAULTY(old_damage_is_not_the_next_calls) {
  Tensor *x = overrun_unseen();
  FOREIGN ("innocent", x) continue;
}

FAULTY(old_damage_is_found_at_the_free) {
  Tensor *x = overrun_unseen();
  DROP(x);
}

FAULTY(old_damage_is_found_at_exit) { overrun_unseen(); }

FAULTY(operator_reads_a_view_longer_than_its_block) {
  Tensor *x = ZEROS(5);
  OPERATOR (sum, tensor_over(floats(x), is_fixed ? 20 : 24, float32)) continue;
}

LEGAL(view_longer_than_its_block_is_only_narrowed) {
  Tensor *x = ZEROS(5);
  OPERATOR (narrow, tensor_over(floats(x), 24, float32)) continue;
}

LEGAL(smaller_block_reuses_written_memory) {
  for (int64_t size = 900; size > 0; size -= 97) {
    Tensor *x = ZEROS(size);
    FOREIGN ("scale", x) fill(floats(x), size, 1);
    DROP(x);
    x = ZEROS(size);
    OPERATOR (fill_, x) fill(floats(x), size, 1);
    DROP(x);
  }
}
