#include "hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <string_view>

#include "failures.h"
#include "graphs.h"
#include "indices.h"
#include "order_hooks.h"
#include "pointers.h"
#include "scope.h"

namespace tensorsan {
namespace {

Status (*runtime_get_device)(int*);
Status (*runtime_get_function)(Handle*, const void*);
void* (*real_dlsym)(void*, const char*);

// ---- Launches

Handle function_of_handle(Handle handle, bool may_be_function) {
  const char* name;
  if (!handle || !driver.cuFuncGetName || !driver.cuKernelGetFunction) return nullptr;
  if (may_be_function && !driver.cuFuncGetName(&name, handle)) return handle;
  Handle function;
  return driver.cuKernelGetFunction(&function, handle) ? nullptr : function;
}

// The runtime takes the address of a __global__ function or a cudaKernel_t.
Handle function_of_symbol(Handle symbol) {
  struct Known : std::map<Handle, bool> {};
  std::unique_lock lock(state.mutex);
  auto known = immortal<Known>().find(symbol);
  if (known == immortal<Known>().end()) {
    lock.unlock();  // A library's constructor may launch while the loader's lock is held.
    Dl_info library;
    const bool is_code = dladdr(symbol, &library);
    lock.lock();
    known = immortal<Known>().emplace(symbol, is_code).first;
  }
  lock.unlock();
  Handle function;
  if (!known->second) return function_of_handle(symbol, false);
  return runtime_get_function(&function, symbol) ? nullptr : function;
}

template <class Size>
Status launch_kernel(const Call& call, const LaunchConfig<Size>& config, bool ordinary, Handle kernel, void** values,
                     void** extra, const std::function<Status()>& perform) {
  Launch launch = call.launch(Launch::kKernel, config.stream);
  if (launch.device < 0) return perform();
  launch.grid = config.grid, launch.block = config.block, launch.shared_bytes = config.shared;
  launch.ordinary = ordinary && !config.attribute_count;
  if (current_device() < 0) driver.cuCtxSetCurrent(primary_context(launch.device));  // As the runtime is about to.
  read_kernel(launch, launch.through_runtime ? function_of_symbol(kernel) : function_of_handle(kernel, true), values,
              extra);
  return watch_launch(launch, perform);
}

template <bool kOrdinary>
Status runtime_launch(const Call& call, Handle kernel, Dim3 grid, Dim3 block, void** values, size_t shared,
                      Handle stream) {
  return launch_kernel<size_t>(call, {grid, block, shared, stream, nullptr, 0}, kOrdinary, kernel, values, nullptr,
                               [&] { return call.original(kernel, grid, block, values, shared, stream); });
}

Status runtime_launch_ex(const Call& call, const LaunchConfig<size_t>* config, Handle kernel, void** values) {
  const auto perform = [&] { return call.original(config, kernel, values); };
  return config ? launch_kernel(call, *config, true, kernel, values, nullptr, perform) : perform();
}

template <bool kOrdinary>
Status driver_launch(const Call& call, Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                     unsigned bz, unsigned shared, Handle stream, void** values, void** extra) {
  if (!kOrdinary) extra = nullptr;  // A cooperative launch has no such argument.
  return launch_kernel<unsigned>(
      call, {{gx, gy, gz}, {bx, by, bz}, shared, stream, nullptr, 0}, kOrdinary, kernel, values, extra,
      [&] { return call.original(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra); });
}

Status driver_launch_ex(const Call& call, const LaunchConfig<unsigned>* config, Handle kernel, void** values,
                        void** extra) {
  const auto perform = [&] { return call.original(config, kernel, values, extra); };
  return config ? launch_kernel(call, *config, true, kernel, values, extra, perform) : perform();
}

Status fetch_error(const Call& call) {
  const Status status = call.original();
  return note_error_fetched(status), status;
}

Status touch_device_variable(const Call& call, void* a, void* b, void* c, void* d, void* e, void* f) {
  state.kernels_keep_state = true;
  return call.original(a, b, c, d, e, f);
}

// ---- Copies

template <bool kWaits>
Status transfer(const Call& call, Address to, Address from, size_t bytes, Handle stream,
                const std::function<Status()>& perform) {
  Launch launch = call.launch(Launch::kCopy, kWaits ? nullptr : stream);
  if (launch.device < 0 || !bytes) return perform();
  launch.pointers = {{to, Pointer::kParameter, 0, 0, nullptr, bytes, true}};
  if (from) launch.pointers.push_back({from, Pointer::kParameter, 1, 0, nullptr, bytes, false});
  const Status status = watch_launch(launch, perform);
  // A copy to pageable memory returns only when it is done, whatever its name.
  unsigned type;
  const bool waited = kWaits || (!state.captures && driver.cuPointerGetAttribute(&type, kPointerMemoryType, to));
  return note_copy(call, status, launch.stream, waited && from);
}

template <bool kWaits>
Status runtime_copy(const Call& call, Address to, Address from, size_t bytes, int kind, Handle stream) {
  return transfer<kWaits>(call, to, from, bytes, stream, [&] { return call.original(to, from, bytes, kind, stream); });
}

template <bool kWaits>
Status driver_copy(const Call& call, Address to, Address from, size_t bytes, Handle stream) {
  return transfer<kWaits>(call, to, from, bytes, stream, [&] { return call.original(to, from, bytes, stream); });
}

template <bool kWaits, size_t kUnit>
Status fill(const Call& call, Address to, unsigned value, size_t count, Handle stream) {
  return transfer<kWaits>(call, to, 0, count * kUnit, stream, [&] { return call.original(to, value, count, stream); });
}

// ---- Graphs

// For cudaStreamBeginCapture and cudaStreamBeginCaptureToGraph.
Status begin_capture(const Call& call, Handle stream, void* a, void* b, void* c, void* d, void* e) {
  capture_begins();
  const Status status = call.original(stream, a, b, c, d, e);
  if (status) capture_ended(nullptr);
  return status;
}

Status end_capture(const Call& call, Handle stream, Handle* graph) {
  const Status status = call.original(stream, graph);
  return capture_ended(status || !graph ? nullptr : *graph), status;
}

Status instantiate(const Call& call, Handle* executable, Handle graph, unsigned long long flags) {
  const Status status = call.original(executable, graph, flags);
  if (!status) graph_instantiated(*executable, graph);
  return status;
}

Status destroy_graph(const Call& call, Handle graph) { return graph_destroyed(graph), call.original(graph); }

Status launch_graph(const Call& call, Handle executable, Handle stream) {
  Launch launch = call.launch(Launch::kGraph, stream);
  launch.name = "a CUDA graph";
  launch.pointers = pointers_of_graph(executable);
  note_activity();
  const auto perform = [&] { return call.original(executable, stream); };
  return launch.device < 0 || launch.pointers.empty() ? perform() : watch_launch(launch, perform);
}

Status get_address(const Call& call, const char* name, void** function, int version, uint64_t flags, void* result);

// ---- The table

Hook& hook_number(int number);

template <int kNumber, auto kBody>
struct Entry;

template <int kNumber, class... Arguments, Status (*kBody)(const Call&, Arguments...)>
struct Entry<kNumber, kBody> {
  static Status enter(Arguments... arguments) {
    // A throw-away copy of the process repeats a call. It must not reach its parent's GPU.
    if (constexpr Status kNotInitialized = 3; core->sandboxed()) return kNotInitialized;
    return kBody({hook_number(kNumber), __builtin_return_address(0)}, arguments...);
  }
};

constexpr int kFirstNumber = __COUNTER__ + 1;
#define HOOK(audience, name, ...) \
  {name, reinterpret_cast<void*>(Entry<__COUNTER__ - kFirstNumber, __VA_ARGS__>::enter), audience}
// With the variant that code compiled for per-thread default streams calls.
#define ASYNC(audience, name, ...) HOOK(audience, name, __VA_ARGS__), HOOK(audience, name "_ptsz", __VA_ARGS__)
#define BLOCKING(audience, name, ...) HOOK(audience, name, __VA_ARGS__), HOOK(audience, name "_ptds", __VA_ARGS__)

Hook hooks[] = {
    ASYNC(kForeign, "__cudaLaunchKernel", runtime_launch<true>),
    ASYNC(kForeign, "cudaLaunchKernel", runtime_launch<true>),
    ASYNC(kForeign, "cudaLaunchCooperativeKernel", runtime_launch<false>),
    ASYNC(kForeign, "cudaLaunchKernelExC", runtime_launch_ex),
    ASYNC(kForeign, "cuLaunchKernel", driver_launch<true>),
    ASYNC(kForeign, "cuLaunchCooperativeKernel", driver_launch<false>),
    ASYNC(kForeign, "cuLaunchKernelEx", driver_launch_ex),
    HOOK(kForeign, "cudaGetLastError", fetch_error),
    HOOK(kForeign, "cudaPeekAtLastError", fetch_error),
    HOOK(kForeign, "cuGetProcAddress", get_address),
    HOOK(kForeign, "cuGetProcAddress_v2", get_address),
    HOOK(kForeign, "cudaGetSymbolAddress", touch_device_variable),
    HOOK(kForeign, "cuModuleGetGlobal_v2", touch_device_variable),
    BLOCKING(kForeign, "cudaMemcpyToSymbol", touch_device_variable),
    BLOCKING(kForeign, "cudaMemcpyFromSymbol", touch_device_variable),
    ASYNC(kForeign, "cudaMemcpyToSymbolAsync", touch_device_variable),
    ASYNC(kForeign, "cudaMemcpyFromSymbolAsync", touch_device_variable),

    BLOCKING(kForeign, "cudaMemcpy", runtime_copy<true>),
    BLOCKING(kForeign, "cudaMemset", fill<true, 1>),
    BLOCKING(kForeign, "cuMemcpy", driver_copy<true>),
    BLOCKING(kForeign, "cuMemcpyHtoD_v2", driver_copy<true>),
    BLOCKING(kForeign, "cuMemcpyDtoH_v2", driver_copy<true>),
    ASYNC(kForeign, "cudaMemcpyAsync", runtime_copy<false>),
    ASYNC(kForeign, "cudaMemsetAsync", fill<false, 1>),
    ASYNC(kForeign, "cuMemcpyAsync", driver_copy<false>),
    ASYNC(kForeign, "cuMemcpyHtoDAsync_v2", driver_copy<false>),
    ASYNC(kForeign, "cuMemcpyDtoHAsync_v2", driver_copy<false>),
    ASYNC(kForeign, "cuMemcpyDtoDAsync_v2", driver_copy<false>),
    ASYNC(kForeign, "cuMemsetD8Async", fill<false, 1>),
    ASYNC(kForeign, "cuMemsetD32Async", fill<false, 4>),

    ASYNC(kEveryone, "cudaEventRecord", event_record),
    ASYNC(kEveryone, "cudaEventRecordWithFlags", event_record),
    ASYNC(kEveryone, "cuEventRecord", event_record),
    ASYNC(kEveryone, "cuEventRecordWithFlags", event_record),
    ASYNC(kEveryone, "cudaStreamWaitEvent", stream_wait),
    ASYNC(kEveryone, "cuStreamWaitEvent", stream_wait),
    ASYNC(kEveryone, "cudaStreamSynchronize", stream_done),
    ASYNC(kEveryone, "cudaStreamQuery", stream_done),
    ASYNC(kEveryone, "cuStreamSynchronize", stream_done),
    ASYNC(kEveryone, "cuStreamQuery", stream_done),
    HOOK(kEveryone, "cudaEventSynchronize", event_done),
    HOOK(kEveryone, "cudaEventQuery", event_done),
    HOOK(kEveryone, "cuEventSynchronize", event_done),
    HOOK(kEveryone, "cuEventQuery", event_done),
    HOOK(kEveryone, "cudaDeviceSynchronize", device_done),
    HOOK(kEveryone, "cuCtxSynchronize", device_done),
    HOOK(kEveryone, "cuCtxSynchronize_v2", device_done),
    HOOK(kEveryone, "cudaFree", free_memory),
    HOOK(kEveryone, "cuMemFree_v2", free_memory),
    HOOK(kEveryone, "cudaStreamDestroy", stream_destroy),
    HOOK(kEveryone, "cuStreamDestroy_v2", stream_destroy),
    HOOK(kEveryone, "cudaEventDestroy", event_destroy),
    HOOK(kEveryone, "cuEventDestroy_v2", event_destroy),

    ASYNC(kEveryone, "cudaStreamBeginCapture", begin_capture),
    ASYNC(kEveryone, "cudaStreamBeginCaptureToGraph", begin_capture),
    ASYNC(kEveryone, "cuStreamBeginCapture_v2", begin_capture),
    ASYNC(kEveryone, "cuStreamBeginCaptureToGraph", begin_capture),
    ASYNC(kEveryone, "cudaStreamEndCapture", end_capture),
    ASYNC(kEveryone, "cuStreamEndCapture", end_capture),
    ASYNC(kEveryone, "cudaGraphLaunch", launch_graph),
    HOOK(kEveryone, "cudaGraphInstantiateWithFlags", instantiate),
    HOOK(kEveryone, "cudaGraphDestroy", destroy_graph),
    HOOK(kEveryone, "cudaGraphExecDestroy", destroy_graph),
};

Hook& hook_number(int number) { return hooks[number]; }

const Hook* hook_named(std::string_view name) {
  for (const Hook& hook : hooks)
    if (hook.original && name == hook.name) return &hook;
  return nullptr;
}

// A statically linked runtime, and CUDA's Python bindings, get every driver function this way.
Status get_address(const Call& call, const char* name, void** function, int version, uint64_t flags, void* result) {
  constexpr uint64_t kPerThreadFlag = 2;
  const Status status = call.original(name, function, version, flags, result);
  if (status || !*function) return status;
  const std::string plain = name;
  // The version of CUDA that brought the function's second version, if it has one.
  const int second_since = plain == "cuCtxSynchronize"           ? 13000
                           : plain == "cuGetProcAddress"         ? 12000
                           : plain == "cuStreamBeginCapture"     ? 10010
                           : plain.find("Destroy") != plain.npos ? 4000
                                                                 : 3020;
  const std::string versioned = version >= second_since && hook_named(plain + "_v2") ? plain + "_v2" : plain;
  const Hook* hook = hook_named(versioned);
  for (const char* suffix : {"_ptsz", "_ptds"})
    if (flags & kPerThreadFlag && hook_named(versioned + suffix)) hook = hook_named(versioned + suffix);
  if (hook && version <= kNewestKnownCuda) *function = hook->replacement;
  return status;
}

__attribute__((noinline)) void* replacement_for(void* library, const char* name) {
  const Hook* hook = library != RTLD_NEXT && name && (!strncmp(name, "cu", 2) || !strncmp(name, "__cu", 4))
                         ? hook_named(name)
                         : nullptr;
  return hook && real_dlsym(library, name) == hook->original ? hook->replacement : nullptr;
}

// dlsym's answer depends on who calls it, so this must end in a jump, which leaves the caller's return address.
__attribute__((optimize("O2", "optimize-sibling-calls"), no_stack_protector)) void* look_up(void* library,
                                                                                            const char* name) {
  if (void* replacement = replacement_for(library, name)) return replacement;
  return real_dlsym(library, name);
}

// ---- Who gets which hooks

bool file_starts_with(std::string_view path, std::initializer_list<std::string_view> prefixes) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return file.substr(0, prefix.size()) == prefix; });
}

bool is_torch(const char* path) { return file_starts_with(path, {"libtorch_", "libtorch.", "libc10", "libcaffe2_"}); }

// NVIDIA's own libraries are trusted like torch's, and some of their kernels must not be waited for.
bool is_left_alone(const char* path) {
  return strstr(path, "/tensorsan/watch/") ||
         file_starts_with(path, {"libcuda.", "libcudart", "libcublas", "libcudnn", "libcufft", "libcufile", "libcupti",
                                 "libcurand", "libcusolver", "libcusparse", "libnccl", "libnvidia-", "libnvJitLink",
                                 "libnvrtc", "libnvshmem", "nvshmem_"});
}

// There is one original for each hook, which is that of torch's runtime.
bool shares_torch_runtime(const char* path) {
  void* const own = core->symbol(path, "cudaGetDevice");
  return !own || own == core->symbol("libc10_cuda.so", "cudaGetDevice");
}

template <Audience kAudience, bool kInRuntime>
bool wants(const char* path) {
  if (is_left_alone(path) || (kAudience == kForeign && is_torch(path))) return false;
  // The same question is asked for every hook in turn.
  thread_local std::pair<std::string, bool> last = {"?", false};
  if (kInRuntime && last.first != path) {
    last = {path, shares_torch_runtime(path)};
    if (!last.second) {
      unchecked(std::string("the kernel launches of ") + path + ", and the order of streams",
                "it has another CUDA runtime than torch");
      state.order_is_partial = true;
    }
  }
  return !kInRuntime || last.second;
}

}  // namespace

// The runtime gives a thread its context only when it first needs one.
int Call::device() const {
  int device = current_device();
  return device < 0 && original.in_runtime && runtime_get_device(&device) ? -1 : device;
}

void install_hooks() {
  runtime_get_device = reinterpret_cast<decltype(runtime_get_device)>(core->symbol("libc10_cuda.so", "cudaGetDevice"));
  runtime_get_function =
      reinterpret_cast<decltype(runtime_get_function)>(core->symbol("libc10_cuda.so", "cudaGetFuncBySymbol"));
  for (Hook& hook : hooks) {
    const std::string_view name = hook.name;
    hook.in_runtime = name.find("cuda") != name.npos;
    hook.per_thread = name.find("_pt") != name.npos;
    hook.original = core->symbol(hook.in_runtime ? "libc10_cuda.so" : "libcuda.so.1", hook.name);
    const auto wanted = hook.audience == kForeign
                            ? (hook.in_runtime ? wants<kForeign, true> : wants<kForeign, false>)
                            : (hook.in_runtime ? wants<kEveryone, true> : wants<kEveryone, false>);
    if (hook.original) core->add_patch(hook.name, hook.replacement, &hook.original, wanted);
  }
  real_dlsym = dlsym;
  core->add_patch("dlsym", reinterpret_cast<void*>(look_up), reinterpret_cast<void**>(&real_dlsym),
                  wants<kForeign, false>);
  core->apply_patches();
}

}  // namespace tensorsan
