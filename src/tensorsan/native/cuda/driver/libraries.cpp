#include "cuda/driver/libraries.h"

#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cstring>
#include <string_view>

namespace tensorsan {
namespace {

struct Code {
  Range extent;
  Role role;
};

struct Libraries : std::map<Address, Code> {};  // By their ends.

bool file_starts_with(std::string_view path, std::initializer_list<std::string_view> prefixes) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  return any_of(prefixes, [&](std::string_view prefix) { return file.substr(0, prefix.size()) == prefix; });
}

Image describe(const dl_phdr_info& library) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  Image image = {library.dlpi_name};
  for (const auto* segment = library.dlpi_phdr; segment < library.dlpi_phdr + library.dlpi_phnum; ++segment) {
    const Address start = library.dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
    if (segment->p_type == PT_GNU_RELRO) image.relro = {start, end / page * page};
    if (segment->p_type != PT_LOAD) continue;
    image.extent = {image.extent.bytes() ? image.extent.start : start, end};
    auto& parts = segment->p_flags & PF_W ? image.writable : image.constant;
    if (segment->p_flags & PF_R) parts.push_back({start, end});
  }
  return image;
}

template <class Predicate>
Image find_image(Predicate is_it) {
  std::pair<Predicate, Image> search = {is_it, {}};
  const auto look = [](dl_phdr_info* library, size_t, void* context) -> int {
    auto& [is_it, found] = *static_cast<decltype(search)*>(context);
    if (!is_it(*library)) return false;
    found = describe(*library);
    return true;
  };
  dl_iterate_phdr(look, &search);
  return search.second;
}

// AOTInductor's models have this entry, and the C++ wrapper's modules have this name.
bool is_generated(const std::string& path) {
  const std::string_view ending = ".main.so";
  return (path.size() > ending.size() && !path.compare(path.size() - ending.size(), ending.size(), ending)) ||
         core->symbol(path.c_str(), "AOTInductorModelContainerCreate");
}

bool has_runtime(const Image& image) {
  const void* const shared = core->symbol(image.path.c_str(), "cudaGetLastError");
  if (shared && image_at(shared).path != runtime.path) return true;
  // A static runtime exports nothing, but it has the names of its errors.
  const std::string_view name = "cudaErrorInvalidConfiguration";
  return any_of(image.constant,
                [&](Range part) { return memmem(as_pointer(part.start), part.bytes(), name.data(), name.size()); });
}

}  // namespace

Runtime& runtime = immortal<Runtime>();

// The loader prefers a runtime that was loaded globally before torch to the one that torch ships with.
void find_runtime() {
  runtime.path = image_at(core->patch_binding("libc10_cuda.so", "cudaGetDevice")).path;
  if (!file_starts_with(runtime.path, {"libcudart"}))
    runtime.path = image_at(core->symbol("libc10_cuda.so", "cudaGetDevice")).path;
#define LOAD(name) runtime.name = reinterpret_cast<decltype(runtime.name)>(core->symbol(runtime.path.c_str(), #name))
  LOAD(cudaGetDevice);
  LOAD(cudaGetFuncBySymbol);
  LOAD(cudaRuntimeGetVersion);
  LOAD(cudaGetErrorString);
}

Image image_named(const char* path) {
  return find_image([&](const dl_phdr_info& library) { return !strcmp(library.dlpi_name, path); });
}

Image image_at(const void* address) {
  return find_image([&](const dl_phdr_info& library) {
    return std::any_of(library.dlpi_phdr, library.dlpi_phdr + library.dlpi_phnum, [&](const auto& segment) {
      return segment.p_type == PT_LOAD && address_of(address) - library.dlpi_addr - segment.p_vaddr < segment.p_memsz;
    });
  });
}

Role role_of(const char* path) {
  if (file_starts_with(path, {"libtorch_python"})) return Role::kTorchPython;
  if (file_starts_with(path, {"libtorch_", "libtorch.", "libc10", "libcaffe2_"})) return Role::kTorch;
  if (file_starts_with(path, {"libcudart"})) return runtime.path == path ? Role::kLeftAlone : Role::kOtherRuntime;
  // NVIDIA's own libraries are trusted like torch's, and some of their kernels must not be waited for.
  const bool is_nvidias =
      file_starts_with(path, {"libcuda.", "libcudadebugger", "libcublas", "libcudnn", "libcufft", "libcufile",
                              "libcupti", "libcurand", "libcusolver", "libcusparse", "libnccl", "libnvidia-",
                              "libnvJitLink", "libnvjpeg", "libnvperf", "libnvrtc", "libnvshmem", "nvshmem_"});
  return is_nvidias || strstr(path, "/tensorsan/watch/") ? Role::kLeftAlone : Role::kForeign;
}

Role note_library(const Image& image) {
  Role role = role_of(image.path.c_str());
  if (role == Role::kForeign && is_generated(image.path)) role = Role::kGenerated;
  const StateLock lock;
  auto& known = immortal<Libraries>();
  // What lay there before has been unloaded.
  auto old = known.upper_bound(image.extent.start);
  while (old != known.end() && old->second.extent.overlaps(image.extent)) old = known.erase(old);
  known[image.extent.end] = {image.extent, role};
  return role;
}

Role role_at(const void* code) {
  const StateLock lock;
  const auto found = immortal<Libraries>().upper_bound(address_of(code));
  const bool is_known = found != immortal<Libraries>().end() && found->second.extent.holds(address_of(code));
  return is_known ? found->second.role : Role::kForeign;
}

const void* caller_beyond_runtime(const void* caller) {
  if (role_at(caller) != Role::kOtherRuntime) return caller;
  std::vector<const void*> stack;
  const auto add = [](_Unwind_Context* frame, void* context) {
    constexpr size_t kDeepest = 24;
    auto& found = *static_cast<decltype(stack)*>(context);
    found.push_back(reinterpret_cast<void*>(_Unwind_GetIP(frame)));
    return found.size() < kDeepest ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(add, &stack);
  const auto beyond = std::find_if(std::find(stack.begin(), stack.end(), caller), stack.end(),
                                   [](const void* code) { return code && role_at(code) != Role::kOtherRuntime; });
  return beyond == stack.end() ? caller : *beyond;
}

bool has_own_runtime(const void* code) {
  thread_local std::pair<const void*, bool> last;  // The same launch tends to be refused in every step.
  if (last.first != code) last = {code, has_runtime(image_at(code))};
  return last.second;
}

}  // namespace tensorsan
