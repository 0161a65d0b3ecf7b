// Devices, contexts, errors and entry points.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "machine.h"

using namespace sim;

namespace {

CUctx_st contexts[kDevices] = {{0}, {1}};
thread_local std::vector<CUcontext>* context_stack = nullptr;
pid_t initialised_in = 0;
// A real GPU loses one context to a fault, but the runtime then fails on every device of the process.
CUresult sticky_error = CUDA_SUCCESS;

struct Counts : std::map<std::string, size_t> {};

std::vector<CUcontext>& stack() {
  return *(context_stack ? context_stack : context_stack = new std::vector<CUcontext>);
}

// CUDA cannot be used in the forked child of a process that has used it.
CUresult initialisation_error() { return initialised_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult device_error(CUdevice device) {
  if (CUresult error = initialisation_error()) return error;
  return device >= 0 && device < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

struct ErrorText {
  CUresult code;
  const char *name, *text;
};
#define ERROR(name, text) {name, #name, text}
const ErrorText kErrors[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these two devices"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    ERROR(CUDA_ERROR_ASSERT, "device-side assert triggered"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "operation would make the legacy stream depend on a capturing stream"),
    ERROR(CUDA_ERROR_CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"),
};

CUresult describe(CUresult code, const char* ErrorText::* field, const char** text) {
  *text = nullptr;
  for (const ErrorText& error : kErrors)
    if (error.code == code) *text = error.*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The figures of an A100, with fewer multiprocessors.
int attribute(CUdevice_attribute which, CUdevice device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 163 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 164 << 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return device + 1;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    default: return 0;
  }
}

bool peers_are_linked() { return getenv("CUDASIM_PEER_ACCESS") != nullptr; }

}  // namespace

CUcontext sim::context_of(int device) { return &contexts[device]; }
CUcontext sim::current_context() { return stack().empty() ? nullptr : stack().back(); }

CUresult sim::context_error() {
  if (CUresult error = initialisation_error()) return error;
  return current_context() ? sticky_error : CUDA_ERROR_INVALID_CONTEXT;
}

void sim::count(const char* what, size_t amount) { immortal<Counts>()[what] += amount; }

size_t cudasim_count(const char* what) {
  Lock lock(mutex());
  return immortal<Counts>()[what];
}

int cudasim_refuse(const char* function) {
  fprintf(stderr, "cudasim: skipped %s, which is not simulated\n", function);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cudasim_sticky_error() { return sticky_error; }
void cudasim_set_sticky_error(CUresult error) { sticky_error = sticky_error ? sticky_error : error; }

CUresult cuInit(unsigned) {
  if (!initialised_in) initialised_in = getpid();
  return initialisation_error();
}

CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult code, const char** name) { return describe(code, &ErrorText::name, name); }
CUresult cuGetErrorString(CUresult code, const char** text) { return describe(code, &ErrorText::text, text); }

CUresult cuDeviceGetCount(int* count) { return *count = kDevices, initialisation_error(); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, device_error(ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) { return *bytes = kMemoryBytes, device_error(device); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  snprintf(name, length, "Simulated GPU");
  return device_error(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return *value = attribute(which, device), device_error(device);
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return *can = device != peer && peers_are_linked(), device_error(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (CUresult error = device_error(device)) return error;
  *context = context_of(device);
  (*context)->active = true;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return device_error(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  if (CUresult error = device_error(device)) return error;
  *flags = 0;
  *active = context_of(device)->active;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current_context(), initialisation_error(); }
CUresult cuCtxPushCurrent(CUcontext context) { return stack().push_back(context), initialisation_error(); }

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = stack().back();
  stack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!stack().empty()) stack().pop_back();
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  return *device = current_context()->device, CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t* value, CUlimit) { return *value = 1 << 20, CUDA_SUCCESS; }
CUresult cuCtxSetLimit(CUlimit, size_t) { return CUDA_SUCCESS; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return in_context([&] {
    if (!peers_are_linked() || peer == current_context()) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (current_context()->peer_enabled) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    return current_context()->peer_enabled = true, CUDA_SUCCESS;
  });
}

CUresult cuLogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle* handle) {
  if (handle) *handle = nullptr;
  return CUDA_SUCCESS;
}
CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }

CUresult cuGetProcAddress(const char* symbol, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const std::string name = symbol;
  // The second versions of these take a context, and are not simulated.
  const bool first_version = name == "cuCtxSynchronize" || name == "cuCtxGetDevice";
  *function = first_version ? nullptr : dlsym(self, (name + "_v2").c_str());
  if (!*function) *function = dlsym(self, symbol);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}
