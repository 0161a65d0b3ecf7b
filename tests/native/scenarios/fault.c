/* Sixteen floats end at the guard. */
#include "detect/fault.h"

#include "harness.h"

static volatile float *watched(const Tensor *tensor) {
  fault_install();
  return floats(tensor);
}

FAULTY(kernel_writes_to_the_guard) {
  Tensor *x = ZEROS(16);
  FOREIGN ("scale", x) watched(x)[is_fixed ? 15 : 16] = 1;
}

FAULTY(kernel_reads_the_guard) {
  Tensor *x = ZEROS(16);
  FOREIGN ("total", x) EXPECT(watched(x)[is_fixed ? 15 : 16] == 0);
}

FAULTY(read_of_the_guard_leads_to_a_write) {
  Tensor *x = ZEROS(16);
  FOREIGN ("accumulate", x) watched(x)[is_fixed ? 15 : 16] += 1;
}

FAULTY(kernel_writes_to_a_freed_block) {
  Tensor *x = ZEROS(16);
  FOREIGN ("keep", x) continue;
  if (!is_fixed) DROP(x);
  FOREIGN ("step", NULL) watched(x)[3] = 1;
}

static Tensor *shared;

static void overrun_shared(int number UNUSED) { watched(shared)[is_fixed ? 15 : 16] = 1; }

FAULTY(worker_writes_to_the_guard) {
  shared = ZEROS(16);
  FOREIGN ("parallel", shared) on_threads(1, overrun_shared);
}

LEGAL(known_kernel_reads_a_whole_vector) {
  static const Operator linear = {.name = "quantized::linear", .beta = -1, .count = 1, .uses = {USE_READ}};
  Tensor *x = ZEROS(16);
  OPERATOR (linear, x) EXPECT(watched(x)[17] == 0);
}
