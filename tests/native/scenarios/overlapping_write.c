/* The kernels read their tensors anew, as torch's do, so that a sandbox can move those apart. */
#include "harness.h"

DEFINE_OPERATOR(copy_, OPERATOR_POINTWISE, USE_OVERWRITE, USE_MOVE);
DEFINE_OPERATOR(increment_, OPERATOR_POINTWISE, USE_UPDATE);

static Tensor *ramp(int64_t count) {
  Tensor *x = ZEROS(count);
  for (int64_t i = 0; i < count; i++) floats(x)[i] = (float)i;
  return x;
}

static void copy(Tensor *target, Tensor *source) {
  OPERATOR (copy_, target, source)
    for (int64_t i = 0; i < target->size; i++) floats(target)[i * target->stride] = floats(source)[i * source->stride];
}

FAULTY(copy_reads_what_it_has_written) {
  Tensor *x = ramp(8);
  copy(slice(x, 1, 7, 1), slice(is_fixed ? ramp(8) : x, 0, 7, 1));
}

FAULTY(one_element_is_updated_many_times) {
  Tensor *x = slice(ramp(4), 0, 4, is_fixed ? 1 : 0);
  OPERATOR (increment_, x)
    for (int64_t i = 0; i < x->size; i++) floats(x)[i * x->stride] += 1;
}

LEGAL(copy_reads_before_it_writes) {
  Tensor *x = ramp(8);
  copy(slice(x, 0, 7, 1), slice(x, 1, 7, 1));
}

LEGAL(copy_between_even_and_odd_elements) {
  Tensor *x = ramp(8);
  copy(slice(x, 0, 4, 2), slice(x, 1, 4, 2));
}
