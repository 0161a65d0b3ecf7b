// Reaches the driver as NVIDIA's runtime does, which does not start on the simulator. A kernel is given by its handle.
#include <cuda.h>
#include <dlfcn.h>

#include <utility>

#include "small_runtime.h"

namespace {

struct {
  decltype(cuLaunchKernel) *launch;
  decltype(cuStreamSynchronize) *synchronize;
} table;

thread_local int last_error;

void load() {
  if (table.launch) return;
  void *const library = dlopen("libcuda.so.1", RTLD_NOW);
  const auto get = reinterpret_cast<decltype(cuGetProcAddress) *>(dlsym(library, "cuGetProcAddress_v2"));
  get("cuStreamSynchronize", reinterpret_cast<void **>(&table.synchronize), 2000, 0, nullptr);
  get("cuLaunchKernel", reinterpret_cast<void **>(&table.launch), 4000, 0, nullptr);
}

int note(int status) { return status ? last_error = status : 0; }

}  // namespace

int cudaLaunchKernel(void *kernel, Dim3 grid, Dim3 block, void **values, size_t shared, CUstream stream) {
  load();
  return note(table.launch(static_cast<CUfunction>(kernel), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
                           stream, values, nullptr));
}

int cudaStreamSynchronize(CUstream stream) { return load(), note(table.synchronize(stream)); }
int cudaGetLastError() { return std::exchange(last_error, 0); }
const char *cudaGetErrorName(int error) { return error ? "cudaErrorInvalidConfiguration" : "cudaSuccess"; }
