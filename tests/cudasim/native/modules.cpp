// Modules and libraries. Only PTX is read. In machine code, any name is taken to exist.
#include <fstream>
#include <regex>
#include <sstream>

#include "kernels.h"
#include "memory.h"

using namespace sim;

// A module that is loaded by itself has a library that the program never sees.
struct CUlib_st {
  std::string ptx;
  std::map<std::string, CUkernel> kernels = {};
  std::map<CUcontext, CUmodule> modules = {};
};

struct CUmod_st {
  CUlibrary library;
  CUcontext context;
  std::map<std::string, CUdeviceptr> variables = {};
};

namespace {

constexpr size_t kVariableInMachineCode = 4096;

struct Loaded : std::set<const void*> {};
bool is_loaded(const void* handle) { return immortal<Loaded>().contains(handle); }

// Loading may wait for all of a context's work, so here it always does.
CUlibrary load(const void* image) {
  if (!context_error()) finish_context(current_context());
  const std::string text = static_cast<const char*>(image);
  const auto library = new CUlib_st{text.find(".entry") == text.npos ? "" : text};
  return immortal<Loaded>().insert(library), library;
}

// The objects are kept, so that a stale handle is never taken for a new one.
void unload(CUlibrary library) {
  for (const auto& [_, kernel] : library->kernels) destroy_kernel(kernel);
  for (const auto& [context, module] : std::map(library->modules)) {
    immortal<Loaded>().erase(module);
    if (!module->variables.empty()) finish_context(context);
    for (const auto& [_, start] : module->variables) deallocate(start);
  }
  immortal<Loaded>().erase(library);
  *library = {};
}

CUmodule current_module(CUlibrary library) {
  CUmodule& module = library->modules[current_context()];
  if (!module) immortal<Loaded>().insert(module = new CUmod_st{library, current_context()});
  return module;
}

std::optional<std::string> read_file(const char* path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) return {};
  return text.str();
}

bool has_entry(const std::string& ptx, const std::string& name) {
  for (const char* next : {"(", " ", "\n"})
    if (ptx.find(".entry " + name + next) != ptx.npos) return true;
  return ptx.empty();
}

// Zero if there is no such variable.
size_t size_of_variable(const std::string& ptx, const std::string& name) {
  if (ptx.empty()) return kVariableInMachineCode;
  const std::regex declaration(R"(\.(?:global|const)\s+(?:\.align\s+\d+\s+)?\.[a-z](\d+)\s+([\w$]+)(?:\[(\d+)\])?)");
  for (std::sregex_iterator match(ptx.begin(), ptx.end(), declaration), end; match != end; ++match)
    if (match->str(2) == name)
      return std::stoul(match->str(1)) / 8 * (match->length(3) ? std::stoul(match->str(3)) : 1);
  return 0;
}

template <class Body>
CUresult with_loaded(const void* handle, Body body) {
  if (CUresult error = initialisation_error()) return error;
  Lock lock;
  return is_loaded(handle) ? body() : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace

// ---- Libraries

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  if (CUresult error = initialisation_error()) return error;
  Lock lock;
  return *library = load(image), cudasim_sticky_error();
}

CUresult cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option*, void**, unsigned, CUlibraryOption*,
                               void**, unsigned) {
  const auto image = read_file(path);
  return image ? cuLibraryLoadData(library, image->c_str(), {}, {}, 0, {}, {}, 0) : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuLibraryUnload(CUlibrary library) {
  return with_loaded(library, [&] { return unload(library), CUDA_SUCCESS; });
}

CUresult cuLibraryGetKernel(CUkernel* result, CUlibrary library, const char* name) {
  return with_loaded(library, [&] {
    if (!has_entry(library->ptx, name)) return CUDA_ERROR_NOT_FOUND;
    CUkernel& kernel = library->kernels[name];
    return *result = kernel ? kernel : kernel = create_kernel(name), CUDA_SUCCESS;
  });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return context_error() ?: with_loaded(library, [&] { return *module = current_module(library), CUDA_SUCCESS; });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* start, size_t* size, CUlibrary library, const char* name) {
  CUmodule module;
  return cuLibraryGetModule(&module, library) ?: cuModuleGetGlobal(start, size, module, name);
}

// ---- Modules

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context([&] { return *module = current_module(load(image)), CUDA_SUCCESS; });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  const auto image = read_file(path);
  return image ? cuModuleLoadData(module, image->c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
  return with_loaded(module, [&] { return unload(module->library), CUDA_SUCCESS; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return context_error() ?: with_loaded(module, [&] {
    CUkernel kernel;
    if (CUresult error = cuLibraryGetKernel(&kernel, module->library, name)) return error;
    return *function = function_in(module->context, kernel), CUDA_SUCCESS;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* start, size_t* size, CUmodule module, const char* name) {
  return context_error() ?: with_loaded(module, [&] {
    if (module->context != current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    const size_t bytes = size_of_variable(module->library->ptx, name);
    if (!bytes) return CUDA_ERROR_NOT_FOUND;
    CUdeviceptr& variable = module->variables[name];
    if (CUresult error = variable ? CUDA_SUCCESS : allocate(variable, bytes)) return error;
    if (start) *start = variable;
    if (size) *size = bytes;
    return CUDA_SUCCESS;
  });
}
