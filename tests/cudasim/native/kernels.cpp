// Modules, kernels and launches. A kernel runs as its host twin.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "machine.h"

using namespace sim;

struct CUfunc_st {
  std::string name;
  CudasimTwin twin = nullptr;
  std::vector<size_t> sizes;
  unsigned dynamic_shared_limit = 48 << 10;
};

struct CUmod_st {
  std::string ptx;  // Empty for machine code, in which any name is taken to exist.
};

namespace {

struct ByAddress : std::map<const void*, CUfunction> {};
struct ByName : std::map<std::string, CUfunc_st> {};

// A function is known by its handle too, which stands for CUfunction and CUkernel alike.
CUfunction add(const void* address, const CUfunc_st& model) {
  const auto function = new CUfunc_st(model);
  immortal<ByAddress>()[function] = function;
  if (address) immortal<ByAddress>()[address] = function;
  return function;
}

CUfunction function_at(const void* address) {
  const auto found = immortal<ByAddress>().find(address);
  return found == immortal<ByAddress>().end() ? nullptr : found->second;
}

// The twin's contract gives no alignments, so each is taken to be the largest that the size allows.
size_t offset_of(CUfunction function, size_t index) {
  size_t offset = 0;
  for (size_t i = 0; i <= index; ++i) {
    const size_t size = function->sizes[i], alignment = std::min<size_t>(size & -size, 8);
    offset = (offset + alignment - 1) / alignment * alignment + (i < index ? size : 0);
  }
  return offset;
}

bool shape_is_valid(const CUlaunchConfig& c) {
  const unsigned long long threads = 1ull * c.blockDimX * c.blockDimY * c.blockDimZ;
  return threads && threads <= 1024 && c.blockDimZ <= 64 && c.gridDimX && c.gridDimY && c.gridDimZ &&
         c.gridDimX <= 2147483647 && c.gridDimY <= 65535 && c.gridDimZ <= 65535;
}

std::vector<std::string> copy_arguments(CUfunction function, void** parameters, void** extra) {
  const char* packed = nullptr;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = static_cast<const char*>(extra[1]);
  std::vector<std::string> copies;
  for (size_t i = 0; i < function->sizes.size(); ++i)
    copies.emplace_back(packed ? packed + offset_of(function, i) : static_cast<const char*>(parameters[i]),
                        function->sizes[i]);
  return copies;
}

}  // namespace

CUfunction cudasim_function(const void* kernel, const char* name_to_register) {
  Lock lock(mutex());
  CUfunction function = function_at(kernel);
  if (!name_to_register) return function;
  if (!function) function = add(kernel, {});
  return function->name = name_to_register, function;
}

void cudasim_register_twin(const void* kernel, CudasimTwin twin, int nargs, const size_t* arg_sizes) {
  Lock lock(mutex());
  const CUfunction function = function_at(kernel) ? function_at(kernel) : add(kernel, {});
  function->twin = twin;
  function->sizes.assign(arg_sizes, arg_sizes + nargs);
}

void cudasim_register_named_twin(const char* name, CudasimTwin twin, int nargs, const size_t* arg_sizes) {
  Lock lock(mutex());
  immortal<ByName>()[name] = {name, twin, {arg_sizes, arg_sizes + nargs}};
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context([&] {
    const std::string text = static_cast<const char*>(image);
    return *module = new CUmod_st{text.find(".entry") == std::string::npos ? "" : text}, CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) { return delete module, CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&] {
    if (!module->ptx.empty() && module->ptx.find(std::string(".entry ") + name) == std::string::npos)
      return CUDA_ERROR_NOT_FOUND;
    *function = add(nullptr, immortal<ByName>()[name]);
    return (*function)->name = name, CUDA_SUCCESS;
  });
}

CUresult cuFuncGetName(const char** name, CUfunction function) { return *name = function->name.c_str(), CUDA_SUCCESS; }

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  if (index >= function->sizes.size()) return CUDA_ERROR_INVALID_VALUE;
  *offset = offset_of(function, index);
  if (size) *size = function->sizes[index];
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return in_context([&] { return (*function = function_at(kernel)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  const bool version = which == CU_FUNC_ATTRIBUTE_PTX_VERSION || which == CU_FUNC_ATTRIBUTE_BINARY_VERSION;
  return *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : version ? 80 : 0, CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (value > 163 << 10) return CUDA_ERROR_INVALID_VALUE;
  return function->dynamic_shared_limit = value, CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  return in_context([&] {
    const CUlaunchConfig c = *config;
    if (!function_at(function)) return CUDA_ERROR_INVALID_HANDLE;
    if (!shape_is_valid(c) || c.sharedMemBytes > function->dynamic_shared_limit) return CUDA_ERROR_INVALID_VALUE;
    const int device = current_context()->device;
    if (resolve(c.hStream)->device != device) return CUDA_ERROR_INVALID_HANDLE;
    count("launches");
    if (!function->twin) {
      fprintf(stderr, "cudasim: skipped the kernel %s, which has no twin\n", function->name.c_str());
      return CUDA_SUCCESS;
    }
    const auto run = [=, twin = function->twin, copies = copy_arguments(function, parameters, extra)] {
      std::vector<std::string> own = copies;
      std::vector<void*> arguments;
      for (std::string& argument : own) arguments.push_back(argument.data());
      const unsigned shape[] = {c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ};
      run_on_device(device, [&] { twin(arguments.data(), shape); });
    };
    if (CUresult error = submit(c.hStream, run)) return error;
    static const char* blocking = getenv("CUDA_LAUNCH_BLOCKING");
    const bool wait = blocking && *blocking == '1' && !resolve(c.hStream)->capture;
    return wait ? finish_stream(c.hStream) : CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** parameters,
                        void** extra) {
  const CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}
