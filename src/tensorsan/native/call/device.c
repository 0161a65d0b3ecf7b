#include "call/device.h"

#include "os/patch.h"

const DeviceBackend *backend;

int device_count_if_started(void) {
  int (*get_count)(int *) = patch_symbol("libcuda.so.1", "cuDeviceGetCount");
  int count;
  return get_count && !get_count(&count) ? count : -1;
}
