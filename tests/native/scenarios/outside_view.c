#include "harness.h"

DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);

FAULTY(kernel_writes_past_its_slice) {
  Tensor *part = slice(ZEROS(16), 4, 4, 1);
  FOREIGN ("scale", part) fill(floats(part), is_fixed ? 4 : 6, 1.1f);
}

FAULTY(kernel_ignores_a_stride) {
  Tensor *part = slice(ZEROS(16), 0, 2, 2);
  FOREIGN ("scale", part) floats(part)[is_fixed ? 2 : 1] = 1.1f;
}

FAULTY(nearest_of_two_slices_is_blamed) {
  Tensor *x = ZEROS(16);
  FOREIGN ("copy", slice(x, 0, 4, 1), slice(x, 8, 4, 1)) fill(floats(x) + 8, is_fixed ? 4 : 5, 1.1f);
}

FAULTY(bare_address_proves_nothing) {
  Tensor *part = slice(ZEROS(16), 4, 4, 1);
  FOREIGN ("scale", DATA_PTR(part)) fill(floats(part), is_fixed ? 4 : 5, 1.1f);
}

FAULTY(halo_proves_nothing) {
  Tensor *part = slice(ZEROS(16), 4, 4, 1);
  FOREIGN ("smooth", part) fill(floats(part) - !is_fixed, is_fixed ? 4 : 6, 1.1f);
}

FAULTY(part_that_was_given_earlier_is_only_suspected) {
  Tensor *x = ZEROS(16);
  FOREIGN ("keep", x) continue;
  FOREIGN ("scale", slice(x, 0, 4, 1)) fill(floats(x), is_fixed ? 4 : 5, 1.1f);
}

LEGAL(kernel_writes_to_both_of_its_slices) {
  Tensor *x = ZEROS(16);
  FOREIGN ("swap", slice(x, 0, 8, 2), slice(x, 1, 8, 2)) fill(floats(x), 16, 1.1f);
}

LEGAL(kernel_returns_the_part_that_it_wrote) {
  Tensor *x = ZEROS(16);
  FOREIGN ("append", slice(x, 0, 4, 1)) {
    running.result = slice(x, 0, 5, 1);
    floats(x)[4] = 1.1f;
  }
}

static Tensor *shared;

static void fill_second_half(int number UNUSED) {
  OPERATOR (fill_, slice(shared, 8, 8, 1)) fill(floats(shared) + 8, 8, 1.1f);
}

LEGAL(another_thread_writes_beside_the_slice) {
  shared = ZEROS(16);
  FOREIGN ("wait", slice(shared, 0, 8, 1)) on_threads(1, fill_second_half);
}

LEGAL(kernel_calls_python_which_writes_beside_the_slice) {
  Tensor *x = ZEROS(16);
  FOREIGN ("solve", slice(x, 0, 8, 1)) {
    foreign_of(running.call)->disturbed = true;
    floats(x)[8] = 1.1f;
  }
}

LEGAL(light_mode_ends_during_a_call) {
  Tensor *x = ZEROS(16);
  FOREIGN ("read", slice(x, 0, 8, 1)) continue;
  floats(x)[8] = 1.1f;
  options.light = true;
  FOREIGN ("wait", slice(x, 0, 8, 1)) options.light = false;
}
