// A libcuda.so.1 that prints what a runtime asks it for.
#include <cstdio>
#include <cstring>

static int refuse() { return 100; }  // CUDA_ERROR_NO_DEVICE

extern "C" int cuDriverGetVersion(int* version) { return *version = 13000, 0; }

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags,
                                   int* result) {
  printf("%s:%d:%llu\n", name, version, flags);
  *function = !strcmp(name, "cuGetProcAddress")     ? reinterpret_cast<void*>(cuGetProcAddress_v2)
              : !strcmp(name, "cuDriverGetVersion") ? reinterpret_cast<void*>(cuDriverGetVersion)
                                                    : reinterpret_cast<void*>(refuse);
  if (result) *result = 0;
  return 0;
}
