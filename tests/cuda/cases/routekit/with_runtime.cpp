// An extension that is linked with the small runtime, in one way or another.
#include "small_runtime.h"

#pragma GCC visibility push(default)
extern "C" {

void copy(void *kernel, float *out, const float *x, size_t n, CUstream stream) {
  void *values[] = {&out, &x, &n};
  cudaLaunchKernel(kernel, {1}, {64}, values, 0, stream);
}

void copy_or_fall_back(void *kernel, float *out, const float *x, size_t n, CUstream stream, void *other_kernel) {
  void *values[] = {&out, &x, &n};
  cudaLaunchKernel(kernel, {1}, {2048}, values, 0, stream);
  if (cudaGetLastError()) copy(other_kernel, out, x, n, stream);
}

void wait_for(CUstream stream) { cudaStreamSynchronize(stream); }
}
#pragma GCC visibility pop
