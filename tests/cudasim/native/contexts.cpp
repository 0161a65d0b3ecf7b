// Contexts, and the sticky error that ends them.
#include <atomic>

#include "memory.h"

using namespace sim;

namespace {

CUctx_st primaries[kDevices] = {{0}, {1}};
thread_local std::vector<CUcontext>* context_stack = nullptr;
// A real GPU loses one context to a fault, but the runtime then fails on every device of the process.
std::atomic<CUresult> sticky_error = CUDA_SUCCESS;

std::vector<CUcontext>& stack() {
  return *(context_stack ? context_stack : context_stack = new std::vector<CUcontext>);
}

CUresult error_of(CUcontext context) {
  if (CUresult error = initialisation_error()) return error;
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context->destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

}  // namespace

CUcontext sim::context_of(int device) { return &primaries[device]; }
CUcontext sim::current_context() { return stack().empty() ? nullptr : stack().back(); }
CUresult sim::context_error() { return error_of(current_context()) ?: cudasim_sticky_error(); }

CUresult cudasim_sticky_error() { return sticky_error; }

void cudasim_set_sticky_error(CUresult error) {
  Lock lock;
  if (!sticky_error) sticky_error = error;
  wake_waiters();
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

extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  if (CUresult error = device_error(device)) return error;
  return cuCtxPushCurrent(*context = new CUctx_st{device, true});
}

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(context, flags, device);
}

// The object is kept, since other threads may still have it current.
CUresult cuCtxDestroy(CUcontext context) {
  if (CUresult error = error_of(context)) return error;
  if (context == context_of(context->device)) return CUDA_ERROR_INVALID_CONTEXT;
  Lock lock;
  finish_context(context);
  deallocate_all(context);
  context->destroyed = true;
  if (context == current_context()) stack().pop_back();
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

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  if (!context && !(context = current_context())) return CUDA_ERROR_INVALID_CONTEXT;
  return *device = context->device, CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxSynchronize_v2(CUcontext context) {
  if (!context) context = current_context();
  if (CUresult error = error_of(context) ?: cudasim_sticky_error()) return error;
  Lock lock;
  count("synchronisations");
  for (CUstream stream : capturing_streams())
    if (stream->context == context) return break_capture(stream->capture);
  return finish_context(context), cudasim_sticky_error();
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetLimit(size_t* value, CUlimit) { return *value = 1 << 20, CUDA_SUCCESS; }
CUresult cuCtxSetLimit(CUlimit, size_t) { return CUDA_SUCCESS; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return in_context([&] {
    if (!peers_are_linked() || peer == current_context()) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (current_context()->peer_enabled) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    return current_context()->peer_enabled = true, CUDA_SUCCESS;
  });
}
