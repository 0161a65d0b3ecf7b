#include "detect/uninitialized/readouts.h"
#include "harness.h"

DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);
DEFINE_OPERATOR(clone_, OPERATOR_POINTWISE, USE_MOVE);
DEFINE_OPERATOR(twice, OPERATOR_POINTWISE, USE_READ);
DEFINE_OPERATOR(twice_, OPERATOR_POINTWISE, USE_UPDATE);
DEFINE_OPERATOR(positive, OPERATOR_POINTWISE | OPERATOR_DECIDES, USE_READ);
DEFINE_OPERATOR(mul, OPERATOR_POINTWISE | OPERATOR_ZERO_WINS, USE_READ, USE_READ);
DEFINE_OPERATOR(sum, OPERATOR_REDUCES, USE_READ);
DEFINE_OPERATOR(item, OPERATOR_READS_OUT, USE_READ);

#define ITEM(tensor, index) \
  OPERATOR (item, slice(tensor, index, 1, 1)) continue

static int64_t *integers(const Tensor *tensor) { return (int64_t *)view_of(tensor).data; }

/* Its last two elements are uninitialized, unless it is fixed. */
static Tensor *partly_filled(void) {
  Tensor *x = EMPTY(float32, 8);
  FOREIGN ("produce", x) fill(floats(x), is_fixed ? 8 : 6, 1);
  return x;
}

static Tensor *doubled(Tensor *x) {
  Tensor *y;
  OPERATOR (twice, x) {
    running.result = y = tensor_new(float32, x->size);
    for (int64_t i = 0; i < x->size; i++) floats(y)[i] = 2 * floats(x)[i];
  }
  return y;
}

static Tensor *summed(Tensor *x) {
  Tensor *y;
  OPERATOR (sum, x) {
    running.result = y = tensor_new(float32, 1);
    for (int64_t i = 0; i < x->size; i++) floats(y)[0] += floats(x)[i];
  }
  return y;
}

static Tensor *compared(Tensor *x) {
  Tensor *y;
  OPERATOR (positive, x) {
    running.result = y = tensor_new(boolean, x->size);
    for (int64_t i = 0; i < x->size; i++) y->storage->data[i] = floats(x)[i] > 0;
  }
  return y;
}

/* Uninitialized integers times a mask whose last element is `last`. */
static Tensor *masked(int64_t last) {
  Tensor *x = EMPTY(int64, 4), *mask = tensor_new(int64, 4), *y;
  integers(mask)[3] = last;
  OPERATOR (mul, x, mask) {
    running.result = y = tensor_new(int64, 4);
    for (int i = 0; i < 4; i++) integers(y)[i] = integers(x)[i] * integers(mask)[i];
  }
  return y;
}

FAULTY(element_is_read_out) {
  Tensor *x = partly_filled();
  ITEM(x, 7);
}

FAULTY(first_computation_is_blamed) {
  Tensor *total = summed(doubled(partly_filled()));
  ITEM(total, 0);
}

FAULTY(copy_is_not_blamed) {
  Tensor *x = partly_filled(), *y;
  OPERATOR (clone_, x) {
    running.result = y = tensor_new(float32, 8);
    memcpy(floats(y), floats(x), 32);
  }
  Tensor *total = summed(y);
  ITEM(total, 0);
}

FAULTY(computation_in_place_is_blamed) {
  Tensor *x = partly_filled();
  OPERATOR (twice_, x)
    for (int i = 0; i < 8; i++) floats(x)[i] *= 2;
  ITEM(x, 7);
}

FAULTY(comparison_hides_the_nan) {
  Tensor *mask = compared(partly_filled());
  ITEM(mask, 7);
}

FAULTY(mask_lets_an_integer_through) {
  Tensor *product = masked(is_fixed ? 0 : 1);
  ITEM(product, 3);
}

FAULTY(kernel_accumulates_into_empty) {
  Tensor *x = EMPTY(float32, 8);
  if (is_fixed)
    OPERATOR (fill_, x) fill(floats(x), 8, 0);
  FOREIGN ("accumulate", x) floats(x)[2] += 1;
  ITEM(x, 2);
}

FAULTY(kernel_returns_a_number_from_it) {
  Tensor *x = partly_filled();
  FOREIGN ("last", x) foreign_of(running.call)->returned_float = floats(x)[7];
}

FAULTY(loss_depends_on_it) {
  Operand root;
  EXPECT(operand_of_tensor(&root, summed(partly_filled()), USE_READ));
  HERE, readout_backward_root(thread_current(), &root);
}

FAULTY(large_tensor_is_filled_when_it_is_read) {
  Tensor *x = EMPTY(float32, MIB), *middle = slice(x, MIB / 2, 8, 1);
  if (is_fixed)
    OPERATOR (fill_, middle) fill(floats(middle), 8, 0);
  Tensor *total = summed(middle);
  ITEM(total, 0);
}

LEGAL(padding_is_computed_with_and_ignored) {
  Tensor *x = partly_filled(), *y = doubled(x), *mask = compared(x), *total = summed(slice(y, 0, 6, 1));
  ITEM(total, 0);
  ITEM(mask, 5);
}

LEGAL(bad_truth_value_is_overwritten) {
  Tensor *mask = compared(partly_filled());
  OPERATOR (fill_, slice(mask, 7, 1, 1)) mask->storage->data[7] = 0;
  ITEM(mask, 7);
}

LEGAL(program_has_a_nan_of_its_own) {
  Tensor *x = EMPTY(float32, 8);
  FOREIGN ("produce", x) fill(floats(x), 6, __builtin_nanf(""));
  Tensor *y = doubled(x);
  ITEM(y, 0);
}

LEGAL(numpy_is_to_fill_it) {
  Tensor *x = EMPTY(float32, 8);
  fill(NUMPY(x), 8, 1);
  ITEM(x, 7);
}

LEGAL(deterministic_mode_has_filled_it) {
  answers.fills_empty = true;
  Tensor *x = EMPTY(float32, 8);
  ITEM(x, 7);
}

LEGAL(next_owner_finds_no_pattern) {
  Tensor *x = EMPTY(float32, 8);
  DROP(x);
  answers.fills_empty = true; /* So the block stays as it is. */
  Tensor *y = EMPTY(float32, 8);
  EXPECT(floats(y) == floats(x));
  ITEM(y, 7);
}
