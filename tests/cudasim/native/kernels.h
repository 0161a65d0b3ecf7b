// The two kinds of handle for a kernel.
#pragma once
#include <string>

#include "machine.h"

// Belongs to no context.
struct CUkern_st {
  std::string name;
  CudasimTwin twin = nullptr;
  std::vector<size_t> sizes = {};
  unsigned dynamic_shared_limit = 48 << 10;
  std::map<CUcontext, CUfunction> functions = {};
};

// A kernel as loaded into one context.
struct CUfunc_st {
  CUkernel kernel;
  CUcontext context;
  std::optional<unsigned> dynamic_shared_limit = {};
};

namespace sim {

// With the twin that is registered under that name, if any.
CUkernel create_kernel(const std::string& name);
// Its functions go with it.
void destroy_kernel(CUkernel kernel);
CUfunction function_in(CUcontext context, CUkernel kernel);
// Null unless the handle is alive and of that kind.
CUkernel as_kernel(const void* handle);
CUfunction as_function(const void* handle);
size_t offset_of_parameter(CUkernel kernel, size_t index);

}  // namespace sim
