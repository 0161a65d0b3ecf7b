#include "cuda/intercept/launch_hooks.h"

#include <set>

#include "cuda/detect/failures.h"
#include "cuda/driver/libraries.h"
#include "cuda/pipeline/foreign_calls.h"

namespace tensorsan {
namespace {

// The driver launches a CUkernel or a CUfunction. Only cuKernelGetFunction is documented to refuse a wrong handle.
Handle function_of_handle(Handle handle) {
  struct Functions : std::set<Handle> {};  // The driver logs each refusal, so it is asked once.
  if (!handle || !driver.cuFuncGetName || !driver.cuKernelGetFunction) return nullptr;
  const char* name;
  const bool was_function = locked([&] { return immortal<Functions>().count(handle); });
  if (was_function && !driver.cuFuncGetName(&name, handle)) return handle;
  Handle function;
  const bool is_kernel = !driver.cuKernelGetFunction(&function, handle);
  const StateLock lock;
  if (is_kernel) {
    immortal<Functions>().erase(handle);
    return function;
  }
  immortal<Functions>().insert(handle);
  return handle;
}

bool is_host_code(Handle symbol) {
  struct Known : std::map<Handle, bool> {};
  const StateLock lock;
  auto& known = immortal<Known>();
  if (const auto found = known.find(symbol); found != known.end()) return found->second;
  // A library's constructor may launch while the loader's lock is held, so that lock must come first.
  const bool is_code = unlocked([&] { return image_at(symbol).extent.bytes(); });
  return known.emplace(symbol, is_code).first->second;
}

// The runtime takes the address of a __global__ function or a cudaKernel_t.
Handle function_of_symbol(Handle symbol) {
  Handle function;
  if (!is_host_code(symbol)) return function_of_handle(symbol);
  return runtime.cudaGetFuncBySymbol(&function, symbol) ? nullptr : function;
}

// Inductor compiles strides into its kernels and passes parts of buffers, so it gets the rules for generated code.
Status watch_generated_launch(Launch& launch, const Perform& perform) {
  DeviceCall call = {};
  call.site = current_place().site;
  call.name = "a kernel from torch.compile";
  call.is_generated = true;
  foreign_start(&call, &call);
  const Status status = watch_launch(launch, perform);
  const DeviceOutcome outcome = {
      .raised = status != kSuccess, .discarded = false, .signals_failure = false, .status = 0};
  foreign_end(&call, &outcome);
  return status;
}

template <class Size>
Status launch_kernel(const Call& call, const LaunchConfig<Size>& config, Handle kernel, void** values, void** extra,
                     const Perform& perform) {
  if (core->asleep()) return perform();
  Launch launch = call.launch(Launch::kKernel, config.stream);
  if (launch.device < 0) {
    const Status status = perform();
    if (!status) unchecked("some kernel launches", "their thread had no CUDA context");
    return status;
  }
  launch.grid = config.grid;
  launch.block = config.block;
  launch.shared_bytes = config.shared;
  launch.ordinary = !strstr(call.original.name, "Cooperative") && !config.attribute_count;
  if (current_device() < 0) driver.cuCtxSetCurrent(primary_context(launch.device));  // As the runtime is about to.
  read_kernel(launch, launch.through_runtime ? function_of_symbol(kernel) : function_of_handle(kernel), values, extra);
  const Role role = role_at(launch.caller);
  const bool is_generated = role == Role::kGenerated || role == Role::kTorchPython;
  return is_generated ? watch_generated_launch(launch, perform) : watch_launch(launch, perform);
}

}  // namespace

Status runtime_launch(const Call& call, Handle kernel, Dim3 grid, Dim3 block, void** values, size_t shared,
                      Handle stream) {
  return launch_kernel<size_t>(call, {grid, block, shared, stream, nullptr, 0}, kernel, values, nullptr,
                               [&] { return call.original(kernel, grid, block, values, shared, stream); });
}

Status runtime_launch_ex(const Call& call, const LaunchConfig<size_t>* config, Handle kernel, void** values) {
  const auto perform = [&] { return call.original(config, kernel, values); };
  return config ? launch_kernel(call, *config, kernel, values, nullptr, perform) : perform();
}

Status driver_launch(const Call& call, Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                     unsigned bz, unsigned shared, Handle stream, void** values, void** extra) {
  if (strstr(call.original.name, "Cooperative")) extra = nullptr;  // It has no such argument.
  return launch_kernel<unsigned>(
      call, {{gx, gy, gz}, {bx, by, bz}, shared, stream, nullptr, 0}, kernel, values, extra,
      [&] { return call.original(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra); });
}

Status driver_launch_ex(const Call& call, const LaunchConfig<unsigned>* config, Handle kernel, void** values,
                        void** extra) {
  const auto perform = [&] { return call.original(config, kernel, values, extra); };
  return config ? launch_kernel(call, *config, kernel, values, extra, perform) : perform();
}

Status torch_launch(const Call& call, Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                    unsigned bz, unsigned shared, Handle stream, void** values, void** extra) {
  if (role_at(call.caller) == Role::kTorch)
    return call.original(kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra);
  return driver_launch(call, kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra);
}

Status unread_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e, Opaque f, Opaque g, Opaque h) {
  unchecked(std::string("the work that was given to ") + call.original.name, "its arguments are not read");
  return call.original(a, b, c, d, e, f, g, h);
}

Status fetch_error(const Call& call) {
  const Status status = call.original();
  note_error_fetched(status);
  return status;
}

Status touch_device_variable(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d) {
  state.kernels_keep_state = true;
  return call.original(a, b, c, d);
}

}  // namespace tensorsan
