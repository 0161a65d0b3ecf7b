// The runtime API, as a thin layer over the simulated driver.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "cudasim.h"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

// The two APIs give the same numbers to the errors that are simulated.
cudaError_t note(int code) {
  const auto error = static_cast<cudaError_t>(code);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

cudaError_t note_launch(CUresult result, size_t shared) {
  return result == CUDA_ERROR_INVALID_VALUE && !shared ? note(cudaErrorInvalidConfiguration) : note(result);
}

CUresult select_device(int device) {
  CUcontext context;
  if (CUresult error = cuInit(0)) return error;
  if (CUresult error = cuDevicePrimaryCtxRetain(&context, device)) return error;
  return cuCtxSetCurrent(context);
}

// A thread that has no context gets that of device 0.
CUresult ensure_context() {
  CUcontext context = nullptr;
  return cuCtxGetCurrent(&context) || !context ? select_device(0) : CUDA_SUCCESS;
}

#define DRIVER(call) note(ensure_context() ?: (call))

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUdeviceptr* address_slot(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }

CUDA_MEMCPY2D rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height) {
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.dstDevice = address(to), copy.dstPitch = to_pitch;
  copy.srcDevice = address(from), copy.srcPitch = from_pitch;
  copy.WidthInBytes = width, copy.Height = height;
  return copy;
}

// torch asks for the number of devices before its first CUDA operator, which is the time to replace their kernels.
void load_operators() {
  static std::once_flag once;
  if (!dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD)) return;
  std::call_once(once, [] {
    if (dlopen("libcudasim_operators.so", RTLD_NOW)) return;
    fprintf(stderr, "cudasim: %s\n", dlerror());
    abort();
  });
}

// Device variables, by the addresses of their shadows on the host.
using Symbols = std::map<const void*, std::pair<CUlibrary, const char*>>;
std::mutex symbols_mutex;
Symbols& symbols() {
  static auto* const all = new Symbols;
  return *all;
}

cudaError_t find_symbol(const void* shadow, void** start, size_t* size) {
  std::unique_lock lock(symbols_mutex);
  if (!symbols().contains(shadow)) return note(cudaErrorInvalidSymbol);
  const auto [library, name] = symbols()[shadow];
  lock.unlock();
  return DRIVER(cuLibraryGetGlobal(address_slot(start), size, library, name));
}

template <class Copy>
cudaError_t with_symbol(const void* shadow, size_t offset, size_t size, Copy copy) {
  void* start;
  size_t whole;
  if (cudaError_t error = find_symbol(shadow, &start, &whole)) return error;
  return offset > whole || size > whole - offset ? note(cudaErrorInvalidValue)
                                                 : copy(static_cast<char*>(start) + offset);
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};
thread_local Configuration pushed;

}  // namespace

extern "C" {

// This library is the preloaded one, so only it can get ahead of libc.
int sigaction(int signal, const struct sigaction* action, struct sigaction* earlier) noexcept {
  return cudasim_sigaction(signal, action, earlier);
}

// ---- What nvcc's host code calls

void** __cudaRegisterFatBinary(void* binary) { return reinterpret_cast<void**>(cudasim_register_library(binary)); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void** library) { cudasim_forget_stubs(reinterpret_cast<CUlibrary>(library)); }

void __cudaRegisterFunction(void** library, const char* stub, char*, const char* name) {
  cudasim_register_kernel(reinterpret_cast<CUlibrary>(library), stub, name);
}

void __cudaRegisterVar(void** library, const char* shadow, char*, const char* name) {
  const std::lock_guard lock(symbols_mutex);
  symbols()[shadow] = {reinterpret_cast<CUlibrary>(library), name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return pushed = {grid, block, shared, stream}, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) { return cudaGetKernel(kernel, stub); }

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** args, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, args, shared, stream);
}

// ---- Kernels

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  return note((*kernel = cudasim_kernel(stub)) ? cudaSuccess : cudaErrorInvalidDeviceFunction);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* stub) {
  cudaKernel_t kernel;
  return cudaGetKernel(&kernel, stub) ?: DRIVER(cuKernelGetFunction(function, kernel));
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared,
                             cudaStream_t stream) {
  CUfunction function;
  if (cudaError_t error = cudaGetFuncBySymbol(&function, kernel)) return error;
  return note_launch(
      cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, args, nullptr),
      shared);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared,
                                        cudaStream_t stream) {
  CUfunction function;
  if (cudaError_t error = cudaGetFuncBySymbol(&function, kernel)) return error;
  return note_launch(
      cuLaunchCooperativeKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, args),
      shared);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** args) {
  return cudaLaunchKernel(kernel, config->gridDim, config->blockDim, args, config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return DRIVER(cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned flags) {
  return DRIVER(cuStreamAddCallback(stream, reinterpret_cast<CUstreamCallback>(callback), data, flags));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  CUfunction function;
  if (cudaError_t error = cudaGetFuncBySymbol(&function, kernel)) return error;
  const auto get = [&](CUfunction_attribute which) {
    int value = 0;
    return cuFuncGetAttribute(&value, which, function), value;
  };
  *attributes = {};
  attributes->sharedSizeBytes = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  attributes->localSizeBytes = get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  attributes->maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  attributes->numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS);
  attributes->ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION);
  attributes->binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION);
  attributes->maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
  CUfunction function;
  if (cudaError_t error = cudaGetFuncBySymbol(&function, kernel)) return error;
  return DRIVER(cuFuncSetAttribute(function, static_cast<CUfunction_attribute>(which), value));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                                   size_t shared, unsigned) {
  CUfunction function;
  if (cudaError_t error = cudaGetFuncBySymbol(&function, kernel)) return error;
  return note(cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared));
}

// ---- Device variables

cudaError_t cudaGetSymbolAddress(void** start, const void* symbol) { return find_symbol(symbol, start, nullptr); }
cudaError_t cudaGetSymbolSize(size_t* size, const void* symbol) { return find_symbol(symbol, nullptr, size); }

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(symbol, offset, size, [&](void* to) { return cudaMemcpy(to, from, size, kind); });
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind) {
  return with_symbol(symbol, offset, size, [&](void* from) { return cudaMemcpy(to, from, size, kind); });
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  return with_symbol(symbol, offset, size, [&](void* to) { return cudaMemcpyAsync(to, from, size, kind, stream); });
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return with_symbol(symbol, offset, size, [&](void* from) { return cudaMemcpyAsync(to, from, size, kind, stream); });
}

// ---- Errors and versions

cudaError_t cudaPeekAtLastError() {
  return cudasim_sticky_error() ? static_cast<cudaError_t>(cudasim_sticky_error()) : last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  return last_error = cudaSuccess, error;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidConfiguration) return "invalid configuration argument";
  if (error == cudaErrorInvalidDeviceFunction) return "invalid device function";
  const char* text;
  return cuGetErrorString(static_cast<CUresult>(error), &text) ? "unrecognized error code" : text;
}

const char* cudaGetErrorName(cudaError_t error) {
#define NAME(code) \
  if (error == code) return #code
  NAME(cudaSuccess);
  NAME(cudaErrorInvalidValue);
  NAME(cudaErrorMemoryAllocation);
  NAME(cudaErrorInvalidConfiguration);
  NAME(cudaErrorInvalidResourceHandle);
  NAME(cudaErrorIllegalAddress);
  NAME(cudaErrorMisalignedAddress);
  NAME(cudaErrorLaunchFailure);
  NAME(cudaErrorLaunchOutOfResources);
  NAME(cudaErrorAssert);
  return "cudaErrorUnknown";
}

cudaError_t cudaDriverGetVersion(int* version) { return note(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  const bool per_thread = cudasim_exchange_per_thread_default(false);
  cudasim_exchange_per_thread_default(per_thread);
  if (flags == cudaEnableDefault && per_thread) flags = cudaEnablePerThreadDefaultStream;
  return note(cuInit(0)
                  ?: cuGetProcAddress(symbol, function, version, flags,
                                      reinterpret_cast<CUdriverProcAddressQueryResult*>(status)));
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(symbol, function, CUDART_VERSION, flags, status);
}

// ---- Devices

cudaError_t cudaGetDeviceCount(int* count) { return load_operators(), note(cuInit(0) ?: cuDeviceGetCount(count)); }
cudaError_t cudaSetDevice(int device) { return note(select_device(device)); }
cudaError_t cudaDeviceSynchronize() { return DRIVER(cuCtxSynchronize()); }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -5, cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  if (cuCtxGetDevice(device)) *device = 0;
  return note(cuInit(0));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  return note(cuInit(0) ?: cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(which), device));
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return note(cuInit(0) ?: cuDeviceCanAccessPeer(can, device, peer));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context;
  return DRIVER(cuDevicePrimaryCtxRetain(&context, peer) ?: cuCtxEnablePeerAccess(context, flags));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
  const auto get = [&](cudaDeviceAttr which) {
    int value = 0;
    return cudaDeviceGetAttribute(&value, which, device), value;
  };
  *p = {};
  p->major = get(cudaDevAttrComputeCapabilityMajor);
  p->minor = get(cudaDevAttrComputeCapabilityMinor);
  p->l2CacheSize = get(cudaDevAttrL2CacheSize);
  p->cooperativeLaunch = get(cudaDevAttrCooperativeLaunch);
  p->warpSize = get(cudaDevAttrWarpSize);
  p->pciBusID = get(cudaDevAttrPciBusId);
  p->unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
  p->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
  p->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
  p->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
  p->regsPerBlock = p->regsPerMultiprocessor = get(cudaDevAttrMaxRegistersPerBlock);
  p->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
  p->sharedMemPerBlockOptin = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  p->sharedMemPerMultiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  for (int axis = 0; axis < 3; ++axis) {
    p->maxThreadsDim[axis] = get(static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    p->maxGridSize[axis] = get(static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
  return note(cuDeviceGetName(p->name, sizeof p->name, device) ?: cuDeviceTotalMem(&p->totalGlobalMem, device));
}

// ---- Memory

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return DRIVER(cuMemGetInfo(free, total)); }
cudaError_t cudaFree(void* memory) { return DRIVER(memory ? cuMemFree(address(memory)) : CUDA_SUCCESS); }
cudaError_t cudaFreeHost(void* memory) { return DRIVER(memory ? cuMemFreeHost(memory) : CUDA_SUCCESS); }
cudaError_t cudaMallocHost(void** memory, size_t size) { return cudaHostAlloc(memory, size, 0); }
cudaError_t cudaHostUnregister(void* memory) { return DRIVER(cuMemHostUnregister(memory)); }

cudaError_t cudaMalloc(void** memory, size_t size) {
  return *memory = nullptr, DRIVER(size ? cuMemAlloc(address_slot(memory), size) : CUDA_SUCCESS);
}
cudaError_t cudaMallocManaged(void** memory, size_t size, unsigned flags) {
  return DRIVER(cuMemAllocManaged(address_slot(memory), size, flags));
}
cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned flags) {
  return DRIVER(cuMemHostAlloc(memory, size, flags));
}
cudaError_t cudaHostRegister(void* memory, size_t size, unsigned flags) {
  return DRIVER(cuMemHostRegister(memory, size, flags));
}
cudaError_t cudaHostGetDevicePointer(void** result, void* memory, unsigned flags) {
  return DRIVER(cuMemHostGetDevicePointer(address_slot(result), memory, flags));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  attributes->device = cudaInvalidDeviceId;
  const auto get = [&](void* value, CUpointer_attribute which) {
    return cuPointerGetAttribute(value, which, address(pointer));
  };
  unsigned type = 0, managed = 0;
  const CUresult result = ensure_context() ?: get(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  if (result) return result == CUDA_ERROR_INVALID_VALUE ? cudaSuccess : note(result);
  get(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
  get(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  if (get(&attributes->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER)) attributes->devicePointer = nullptr;
  attributes->type = managed ? cudaMemoryTypeManaged : static_cast<cudaMemoryType>(type);
  if (attributes->type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  return DRIVER(cuMemcpy(address(to), address(from), size));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
  return DRIVER(cuMemcpyAsync(address(to), address(from), size, stream));
}
cudaError_t cudaMemcpyPeer(void* to, int, const void* from, int, size_t size) {
  return DRIVER(cuMemcpyPeer(address(to), nullptr, address(from), nullptr, size));
}
cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, cudaStream_t stream) {
  return DRIVER(cuMemcpyPeerAsync(address(to), nullptr, address(from), nullptr, size, stream));
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind) {
  const CUDA_MEMCPY2D copy = rows(to, to_pitch, from, from_pitch, width, height);
  return DRIVER(cuMemcpy2D(&copy));
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t stream) {
  const CUDA_MEMCPY2D copy = rows(to, to_pitch, from, from_pitch, width, height);
  return DRIVER(cuMemcpy2DAsync(&copy, stream));
}
cudaError_t cudaMemsetAsync(void* memory, int value, size_t size, cudaStream_t stream) {
  return DRIVER(cuMemsetD8Async(address(memory), value, size, stream));
}
cudaError_t cudaMemset(void* memory, int value, size_t size) {
  return DRIVER(cuMemsetD8(address(memory), value, size));
}

// Handles can be made, so that the offsets that go with them can be tested, but no other process can open them.
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* memory) {
  *handle = {};
  CUdeviceptr start = 0;
  const cudaError_t error = DRIVER(cuMemGetAddressRange(&start, nullptr, address(memory)));
  return memcpy(handle, &start, sizeof start), error;
}
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t) { return *handle = {}, cudaSuccess; }

// ---- Streams and events

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return DRIVER(cuStreamCreate(stream, flags));
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return DRIVER(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return DRIVER(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return DRIVER(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) { return DRIVER(cuStreamGetFlags(stream, flags)); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return DRIVER(cuStreamCreateWithPriority(stream, flags, priority));
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) { return DRIVER(cuStreamGetId(stream, id)); }
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return DRIVER(cuStreamGetPriority(stream, priority));
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return DRIVER(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return DRIVER(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return DRIVER(cuEventDestroy(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return DRIVER(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return DRIVER(cuEventSynchronize(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return DRIVER(cuEventRecord(event, stream)); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return DRIVER(cuEventRecordWithFlags(event, stream, flags));
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return DRIVER(cuEventElapsedTime(milliseconds, start, end));
}

// ---- Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return note(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return DRIVER(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return DRIVER(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData**,
                                     size_t* count) {
  return DRIVER(cuStreamGetCaptureInfo(stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                                       reinterpret_cast<cuuint64_t*>(id), graph, nodes, nullptr, count));
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return DRIVER(cuGraphGetNodes(graph, nodes, count));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return DRIVER(cuGraphInstantiateWithFlags(executable, graph, flags));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return DRIVER(cuGraphLaunch(executable, stream));
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return DRIVER(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return DRIVER(cuGraphExecDestroy(executable)); }
}

// torch's backward thread needs the GIL once more after backward() has returned. If Python is ending by then, it ends
// the thread, which aborts inside a destructor. Such a thread is left to hang, as Python itself does from 3.14 on.
extern "C" void pthread_exit(void* result) {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  while (!strncmp(name, "pt_autograd", strlen("pt_autograd"))) pause();
  reinterpret_cast<void (*)(void*)>(dlsym(RTLD_NEXT, "pthread_exit"))(result);
  abort();
}
