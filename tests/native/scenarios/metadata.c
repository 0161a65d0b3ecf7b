#include "detect/metadata.h"

#include "harness.h"

DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);
DEFINE_OPERATOR(sum, 0, USE_READ);
DEFINE_OPERATOR(narrow, 0, USE_METADATA);

/* As x.untyped_storage().resize_(0) does. */
static void release(Tensor *tensor) {
  block_free(block_under(tensor));
  *tensor->storage = (Storage){0};
  metadata_note_resize(tensor->storage, site_current());
}

#define RELEASE(tensor) (HERE, release(tensor))

FAULTY(strides_leave_the_storage) {
  Tensor *x = ZEROS(8);
  OPERATOR (sum, slice(x, 0, is_fixed ? 4 : 5, 2)) continue;
}

FAULTY(released_storage_gets_a_stand_in) {
  Tensor *x = ZEROS(8);
  if (!is_fixed) RELEASE(x);
  char *before = x->storage->data;
  OPERATOR (fill_, x) fill(floats(x), 8, 1);
  EXPECT(x->storage->data == before);
}

FAULTY(torch_refuses_a_view_of_a_released_storage) {
  Tensor *x = ZEROS(8);
  if (!is_fixed) RELEASE(x);
  OPERATOR (narrow, x) answers.is_raising = true;
}

FAULTY(extension_refuses_a_released_storage) {
  Tensor *x = ZEROS(8);
  if (!is_fixed) RELEASE(x);
  FOREIGN ("scale", x) answers.is_raising = true;
}

FAULTY(kernel_returns_a_misfit) {
  FOREIGN ("make", NULL) running.result = slice(tensor_new(float32, 8), is_fixed ? 0 : 1, 8, 1);
}

FAULTY(kernel_returns_a_view_of_its_temporary) {
  FOREIGN ("make", NULL) {
    Tensor *temporary = tensor_new(float32, 8);
    running.result = tensor_over(floats(temporary), 32, float32);
    if (!is_fixed) block_free(block_under(temporary));
  }
}

LEGAL(released_storage_is_only_viewed) {
  Tensor *x = ZEROS(8);
  RELEASE(x);
  OPERATOR (narrow, x) continue;
}

LEGAL(kernel_passes_a_misfit_through) {
  Tensor *x = slice(ZEROS(8), 1, 8, 1);
  FOREIGN ("identity", x) running.result = x;
}

LEGAL(empty_view_starts_past_the_storage) {
  OPERATOR (sum, slice(ZEROS(8), 100, 0, 1)) continue;
}
