/* Stands in for a BLAS, under such a name. Whether a real one reads past a tensor depends on the processor. */
#include <stdint.h>

typedef float Vector __attribute__((vector_size(16), aligned(4)));

double last_element(const float *x, int64_t n) {
  Vector tail = *(const volatile Vector *)(x + n - 1);
  return tail[0];
}

void double_last_vector(float *x, int64_t n) {
  Vector tail = *(volatile Vector *)(x + n - 1);
  *(volatile Vector *)(x + n - 1) = tail + tail;
}
