// Kernels, their functions and their twins.
#include "kernels.h"

using namespace sim;

namespace {

struct Registry {
  std::map<const void*, CUkernel> by_stub;
  std::map<std::string, CUkern_st> by_name;
  std::set<const void*> kernels, functions;
};
Registry& registry() { return immortal<Registry>(); }

// A twin and a name may be registered in either order.
CUkernel kernel_of_stub(const void* stub) {
  CUkernel& kernel = registry().by_stub[stub];
  return kernel ? kernel : kernel = create_kernel("");
}

template <class Body>
CUresult with_kernel(CUkernel kernel, Body body) {
  Lock lock;
  return as_kernel(kernel) ? body() : CUDA_ERROR_INVALID_HANDLE;
}

template <class Body>
CUresult with_function(CUfunction function, Body body) {
  Lock lock;
  return as_function(function) ? body() : CUDA_ERROR_INVALID_HANDLE;
}

template <class Limit>
CUresult set_attribute(Limit& dynamic_shared_limit, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (value > 163 << 10) return CUDA_ERROR_INVALID_VALUE;
  return dynamic_shared_limit = value, CUDA_SUCCESS;
}

}  // namespace

CUkernel sim::create_kernel(const std::string& name) {
  const auto kernel = new CUkern_st(registry().by_name[name]);
  kernel->name = name;
  return registry().kernels.insert(kernel), kernel;
}

// The objects are kept, so that a stale handle is never taken for a new one.
void sim::destroy_kernel(CUkernel kernel) {
  registry().kernels.erase(kernel);
  for (const auto& [_, function] : kernel->functions) registry().functions.erase(function);
}

CUfunction sim::function_in(CUcontext context, CUkernel kernel) {
  CUfunction& function = kernel->functions[context];
  if (!function) registry().functions.insert(function = new CUfunc_st{kernel, context});
  return function;
}

CUkernel sim::as_kernel(const void* handle) {
  return registry().kernels.contains(handle) ? static_cast<CUkernel>(const_cast<void*>(handle)) : nullptr;
}

CUfunction sim::as_function(const void* handle) {
  return registry().functions.contains(handle) ? static_cast<CUfunction>(const_cast<void*>(handle)) : nullptr;
}

// The twin's contract gives no alignments, so each is taken to be the largest that the size allows.
size_t sim::offset_of_parameter(CUkernel kernel, size_t index) {
  size_t offset = 0;
  for (size_t i = 0; i <= index; ++i) {
    const size_t size = kernel->sizes[i], alignment = std::min<size_t>(size & -size, 8);
    offset = (offset + alignment - 1) / alignment * alignment + (i < index ? size : 0);
  }
  return offset;
}

CUkernel cudasim_kernel(const void* kernel, const char* name_to_register) {
  Lock lock;
  if (name_to_register) kernel_of_stub(kernel)->name = name_to_register;
  return registry().by_stub.contains(kernel) ? kernel_of_stub(kernel) : as_kernel(kernel);
}

void cudasim_register_twin(const void* handle, CudasimTwin twin, int nargs, const size_t* arg_sizes) {
  Lock lock;
  const CUkernel kernel = as_function(handle) ? as_function(handle)->kernel : as_kernel(handle) ?: kernel_of_stub(handle);
  kernel->twin = twin;
  kernel->sizes.assign(arg_sizes, arg_sizes + nargs);
}

void cudasim_register_named_twin(const char* name, CudasimTwin twin, int nargs, const size_t* arg_sizes) {
  Lock lock;
  registry().by_name[name] = {name, twin, {arg_sizes, arg_sizes + nargs}};
}

// ---- What takes only a CUkernel

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return with_kernel(kernel, [&] { return *name = kernel->name.c_str(), CUDA_SUCCESS; });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return with_kernel(kernel, [&] {
    if (index >= kernel->sizes.size()) return CUDA_ERROR_INVALID_VALUE;
    *offset = offset_of_parameter(kernel, index);
    if (size) *size = kernel->sizes[index];
    return CUDA_SUCCESS;
  });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  if (CUresult error = context_error()) return error;
  return with_kernel(kernel, [&] { return *function = function_in(current_context(), kernel), CUDA_SUCCESS; });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel kernel, CUdevice) {
  const bool version = which == CU_FUNC_ATTRIBUTE_PTX_VERSION || which == CU_FUNC_ATTRIBUTE_BINARY_VERSION;
  return with_kernel(kernel, [&] {
    return *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : version ? 80 : 0, CUDA_SUCCESS;
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel, CUdevice) {
  return with_kernel(kernel, [&] { return set_attribute(kernel->dynamic_shared_limit, which, value); });
}

// ---- What takes only a CUfunction

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return with_function(function, [&] { return cuKernelGetName(name, function->kernel); });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return with_function(function, [&] { return cuKernelGetParamInfo(function->kernel, index, offset, size); });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  return with_function(function, [&] { return cuKernelGetAttribute(value, which, function->kernel, 0); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  return with_function(function, [&] { return set_attribute(function->dynamic_shared_limit, which, value); });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  return with_function(function, [] { return CUDA_SUCCESS; });
}
