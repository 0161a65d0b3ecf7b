// Launches. A kernel runs as its host twin.
#include <cstdio>
#include <cstdlib>

#include "kernels.h"

using namespace sim;

namespace {

bool shape_is_valid(const CUlaunchConfig& c) {
  const unsigned long long threads = 1ull * c.blockDimX * c.blockDimY * c.blockDimZ;
  return threads && threads <= 1024 && c.blockDimZ <= 64 && c.gridDimX && c.gridDimY && c.gridDimZ &&
         c.gridDimX <= 2147483647 && c.gridDimY <= 65535 && c.gridDimZ <= 65535;
}

std::vector<std::string> copy_arguments(CUkernel kernel, void** parameters, void** extra) {
  const char* packed = nullptr;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = static_cast<const char*>(extra[1]);
  std::vector<std::string> copies;
  for (size_t i = 0; i < kernel->sizes.size(); ++i)
    copies.emplace_back(packed ? packed + offset_of_parameter(kernel, i) : static_cast<const char*>(parameters[i]),
                        kernel->sizes[i]);
  return copies;
}

// All blocks of a cooperative launch must be resident at once.
bool fits_on_device(const CUlaunchConfig& c) {
  int processors = 0, threads = 0;
  cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, current_context()->device);
  cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, current_context()->device);
  const size_t resident = processors * (threads / (c.blockDimX * c.blockDimY * c.blockDimZ));
  return size_t{c.gridDimX} * c.gridDimY * c.gridDimZ <= resident;
}

CUresult launch(const CUlaunchConfig& c, const void* handle, void** parameters, void** extra, bool cooperative) {
  return in_context([&] {
    const CUcontext context = current_context();
    const CUstream stream = resolve(c.hStream);
    const CUfunction function = as_kernel(handle) ? function_in(context, as_kernel(handle)) : as_function(handle);
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    const CUkernel kernel = function->kernel;
    if (!shape_is_valid(c) || c.sharedMemBytes > function->dynamic_shared_limit.value_or(kernel->dynamic_shared_limit))
      return CUDA_ERROR_INVALID_VALUE;
    if (function->context != context || stream->context != context) return CUDA_ERROR_INVALID_HANDLE;
    if (cooperative && !fits_on_device(c)) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    count("launches");
    if (!kernel->twin) {
      fprintf(stderr, "cudasim: skipped the kernel %s, which has no twin\n", kernel->name.c_str());
      return CUDA_SUCCESS;
    }
    const auto run = [=, twin = kernel->twin, copies = copy_arguments(kernel, parameters, extra)] {
      std::vector<std::string> own = copies;
      std::vector<void*> arguments;
      for (std::string& argument : own) arguments.push_back(argument.data());
      const unsigned shape[] = {c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ};
      run_on_device(context, [&] { twin(arguments.data(), shape); });
    };
    // tensorsan's own kernels are many and never spin, so they are spared the change of thread.
    const Task::Kind kind = kernel->name.starts_with("tensorsan_") ? Task::kBounded : Task::kUnbounded;
    if (CUresult error = submit(stream, {kind, run})) return error;
    static const char* blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (stream->capture) return CUDA_SUCCESS;
    if (blocking && *blocking == '1') return finish_stream(stream);
    return keep_pace_with_operators(stream->queue), CUDA_SUCCESS;
  });
}

}  // namespace

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  return launch(*config, function, parameters, extra, false);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** parameters,
                        void** extra) {
  const CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void** parameters) {
  const CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0};
  return launch(config, function, parameters, nullptr, true);
}
