#include "harness.h"

DEFINE_OPERATOR(resize_, 0, USE_METADATA);

#define LONG_LOOP 6000

typedef enum { NO_ESCAPE, TO_A_CALL, TO_NUMPY, TO_PYTHON, TO_A_CALL_AND_RESIZED } Story;

static bool is_protected_after(Story story) {
  Tensor *x = ZEROS(5);
  if (story == TO_A_CALL || story == TO_A_CALL_AND_RESIZED)
    FOREIGN ("keep", x) continue;
  if (story == TO_NUMPY) NUMPY(x);
  if (story == TO_PYTHON) DATA_PTR(x);
  if (story == TO_A_CALL_AND_RESIZED)
    OPERATOR (resize_, x) block_free(block_under(x));
  else
    DROP(x);
  return block_under(x)->status == BLOCK_QUARANTINED;
}

/* The first thousands are protected, and then a sample. */
static void use_up_the_budget(Story story) {
  for (int i = 0; i < 4000; i++) EXPECT(is_protected_after(story));
  for (int i = 0; i < 1000; i++) is_protected_after(story);
  int sampled = 0;
  for (int i = 0; i < 1000; i++) sampled += is_protected_after(story);
  EXPECT(sampled >= 3 && sampled <= 12);
}

FAULTY(kernel_returns_a_block_that_it_kept) {
  Tensor *x = ZEROS(5);
  FOREIGN ("keep", x) continue;
  if (!is_fixed) DROP(x);
  EXPECT(floats(ZEROS(5)) != floats(x));
  FOREIGN ("recall", NULL) running.result = x;
}

LEGAL(block_that_never_escaped_is_reused) { EXPECT(!is_protected_after(NO_ESCAPE)); }
LEGAL(loop_of_calls_is_sampled) { use_up_the_budget(TO_A_CALL); }
LEGAL(loop_of_arrays_is_sampled_silently) { use_up_the_budget(TO_NUMPY); }

LEGAL(likely_faults_need_no_budget) {
  for (int i = 0; i < LONG_LOOP; i++)
    EXPECT(is_protected_after(TO_PYTHON) && is_protected_after(TO_A_CALL_AND_RESIZED));
}

LEGAL(other_lines_have_their_own_budget) {
  use_up_the_budget(TO_NUMPY);
  for (int i = 0; i < 256; i++) EXPECT(is_protected_after(TO_A_CALL));
}
