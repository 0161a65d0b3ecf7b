// An extension that finds the driver's functions by itself.
#include <cuda.h>
#include <dlfcn.h>

using Launch = decltype(cuLaunchKernel);

static Launch *const found_when_loaded =
    reinterpret_cast<Launch *>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));

extern "C" {

void copy(CUfunction kernel, float *out, const float *x, size_t n, CUstream stream) {
  void *values[] = {&out, &x, &n};
  found_when_loaded(kernel, 1, 1, 1, 64, 1, 1, 0, stream, values, nullptr);
}

// Loads another copy of this library, and uses it at once.
void copy_by_plugin(CUfunction kernel, float *out, const float *x, size_t n, CUstream stream, const char *path) {
  reinterpret_cast<decltype(copy) *>(dlsym(dlopen(path, RTLD_NOW), "copy"))(kernel, out, x, n, stream);
}
}
