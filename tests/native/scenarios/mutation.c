#include "detect/mutation/step.h"
#include "harness.h"

DEFINE_OPERATOR(custom, OPERATOR_FOREIGN, USE_OVERWRITE, USE_READ);
DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);

FAULTY(operator_changes_a_read_only_operand) {
  Tensor *out = ZEROS(8), *x = ZEROS(8);
  OPERATOR (custom, out, x) floats(is_fixed ? out : x)[7] = 1;
}

FAULTY(thread_with_an_array_may_have_made_the_change) {
  Tensor *out = ZEROS(8), *x = ZEROS(8);
  NUMPY(x);
  answers.has_other_threads = true;
  OPERATOR (custom, out, x) floats(is_fixed ? out : x)[7] = 1;
}

LEGAL(read_only_operand_is_also_the_output) {
  Tensor *x = ZEROS(8);
  OPERATOR (custom, x, x) fill(floats(x), 8, 1);
}

static Tensor *shared;

static void fill_shared(int number UNUSED) {
  OPERATOR (fill_, shared) fill(floats(shared), 8, 1);
}

LEGAL(another_thread_changes_a_read_only_operand) {
  shared = ZEROS(8);
  OPERATOR (custom, ZEROS(8), shared) on_threads(1, fill_shared);
}

FAULTY(kernel_changes_a_saved_tensor) {
  Tensor *x = ZEROS(8);
  int64_t node = SAVE(x);
  FOREIGN ("innocent", x) continue;
  FOREIGN ("scale", x) fill(floats(x), 8, is_fixed ? 0 : 2);
  BACKWARD("MulBackward0", node, x);
}

FAULTY(saved_tensor_changes_through_data) {
  Tensor *x = ZEROS(8);
  int64_t node = SAVE(x);
  OPERATOR (fill_, is_fixed ? x : detached(x)) fill(floats(x), 8, 2);
  BACKWARD("MulBackward0", node, x);
}

FAULTY(saved_tensor_changes_through_numpy) {
  Tensor *x = ZEROS(8);
  float *array = NUMPY(x);
  int64_t node = SAVE(x);
  if (!is_fixed) array[3] = 2;
  BACKWARD("MulBackward0", node, x);
}

static void change_before_backward(StepVerdict verdict) {
  answers.step_verdict = verdict;
  Tensor *x = ZEROS(8);
  int64_t node = SAVE(x);
  FOREIGN ("scale", x) fill(floats(x), 8, is_fixed ? 0 : 2);
  BACKWARD("ReluBackward0", node, x);
}

FAULTY(replays_show_that_the_step_is_affected) { change_before_backward(STEP_AFFECTED); }
FAULTY(step_cannot_be_replayed) { change_before_backward(STEP_UNKNOWN); }
LEGAL(replays_show_that_the_step_is_unaffected) { change_before_backward(STEP_UNAFFECTED); }

LEGAL(saved_tensor_is_changed_and_put_back) {
  Tensor *x = ZEROS(8);
  int64_t node = SAVE(x);
  FOREIGN ("rotate", x) fill(floats(x), 8, 2);
  FOREIGN ("rotate_back", x) fill(floats(x), 8, 0);
  BACKWARD("MulBackward0", node, x);
}

LEGAL(kernel_writes_between_saved_elements) {
  Tensor *x = ZEROS(8), *even = slice(x, 0, 4, 2);
  int64_t node = SAVE(even);
  FOREIGN ("scale", x) floats(x)[3] = 2;
  BACKWARD("MulBackward0", node, even);
}

LEGAL(autograd_sees_the_change_itself) {
  Tensor *x = ZEROS(8);
  int64_t node = SAVE(x);
  FOREIGN ("scale", x) fill(floats(x), 8, 2);
  ++*x->version;
  BACKWARD("MulBackward0", node, x);
}
