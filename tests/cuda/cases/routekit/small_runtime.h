#pragma once

#include <cuda.h>

struct Dim3 {
  unsigned x, y = 1, z = 1;
};

extern "C" {
int cudaLaunchKernel(void *kernel, Dim3 grid, Dim3 block, void **values, size_t shared, CUstream stream);
int cudaStreamSynchronize(CUstream stream);
int cudaGetLastError();
const char *cudaGetErrorName(int error);
}
