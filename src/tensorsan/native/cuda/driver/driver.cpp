#include "cuda/driver/driver.h"

#include <dlfcn.h>

#include <atomic>

namespace tensorsan {

Driver driver;

const char* load_driver() {
  if (!(driver.library = dlopen("libcuda.so.1", RTLD_LAZY))) return "libcuda.so.1";
#define LOAD(name, ...) driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(driver.library, #name));
#define REQUIRE(name, ...) \
  if (!driver.name) return #name;
  DRIVER_FUNCTIONS(LOAD)
  NEWER_DRIVER_FUNCTIONS(LOAD)
  DRIVER_FUNCTIONS(REQUIRE)
  return nullptr;
}

const char* error_text(Status status) {
  const char* text = nullptr;
  return driver.cuGetErrorString(status, &text) || !text ? "unknown error" : text;
}

int current_device() {
  int device;
  return driver.cuCtxGetDevice(&device) || device >= kMaxDevices ? -1 : device;
}

Residence residence_of(Address address) {
  unsigned type = 0, managed = 0;
  if (driver.cuPointerGetAttribute(&type, kPointerMemoryType, address)) return Residence::kPageable;
  driver.cuPointerGetAttribute(&managed, kPointerIsManaged, address);
  return type == kMemoryTypeDevice && !managed ? Residence::kDevice : Residence::kPinned;
}

bool is_known_to_cuda(Address address) {
  unsigned type;
  return !driver.cuPointerGetAttribute(&type, kPointerMemoryType, address);
}

Handle primary_context(int device) {
  static std::atomic<Handle> primaries[kMaxDevices];
  Handle primary = primaries[device];
  if (!primary && !driver.cuDevicePrimaryCtxRetain(&primary, device)) primaries[device] = primary;
  return primary;
}

bool is_in_primary_context(int device) {
  unsigned flags;
  int active = 0;
  Handle current = nullptr;
  driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
  return active && !driver.cuCtxGetCurrent(&current) && current == primary_context(device);
}

OnDevice::OnDevice(int device) {
  Handle primary = primary_context(device), current = nullptr;
  driver.cuCtxGetCurrent(&current);
  pushed_ = primary && current != primary && !driver.cuCtxPushCurrent_v2(primary);
  driver.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

OnDevice::~OnDevice() {
  Handle popped;
  driver.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  if (pushed_) driver.cuCtxPopCurrent_v2(&popped);
}

}  // namespace tensorsan
