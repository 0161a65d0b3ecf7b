// Device, pinned and managed memory.
//
// Device addresses are closed to the host and to the other device, as on a GPU. A running kernel opens those that it
// may touch. Copies and torch's operators go through a second mapping of the same pages, a fixed distance away.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>

#include "machine.h"

using namespace sim;

namespace {

constexpr size_t kGranule = 2 << 20;
constexpr size_t kAddressSpace = size_t{1} << 42;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

enum class Kind { Allocated, Mapped, Pinned, Registered, Managed };

struct Region {
  uintptr_t start;
  size_t size;
  int device;
  Kind kind;
  unsigned granted = 0;  // A bit for each device that cuMemSetAccess has let in.

  bool on_device() const { return kind == Kind::Allocated || kind == Kind::Mapped; }
  bool open_to(int other) const {
    if (kind == Kind::Mapped) return granted >> other & 1;
    return !on_device() || device == other || context_of(other)->peer_enabled;
  }
};

struct Physical {
  int file, device;
  size_t size;
};

struct Regions : std::map<uintptr_t, Region> {};
Regions& regions() { return immortal<Regions>(); }

uintptr_t space = 0, unreserved = 0;
size_t used[kDevices];

void* at(uintptr_t address) { return reinterpret_cast<void*>(address); }
size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

Region* find(uintptr_t address) {
  auto after = regions().upper_bound(address);
  if (after == regions().begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return address - region.start < region.size ? &region : nullptr;
}

// Addresses are never used twice, and a gap follows each range.
uintptr_t reserve(size_t size) {
  if (!space) {
    void* start = mmap(nullptr, 2 * kAddressSpace + 2 * kGranule, PROT_NONE, kUnbacked, -1, 0);
    if (start == MAP_FAILED) return 0;
    space = round_up(reinterpret_cast<uintptr_t>(start), kGranule);
    unreserved = space + kGranule;
  }
  if (size > space + kAddressSpace - unreserved - 2 * kGranule) return 0;
  const uintptr_t start = unreserved;
  unreserved += round_up(size, kGranule) + kGranule;
  return start;
}

CUresult create(Physical& memory, int device, size_t size) {
  if (size > kMemoryBytes - used[device]) return CUDA_ERROR_OUT_OF_MEMORY;
  memory = {memfd_create("cudasim", MFD_CLOEXEC), device, size};
  if (memory.file < 0 || ftruncate(memory.file, size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return used[device] += size, CUDA_SUCCESS;
}

void map(const Region& region, int file) {
  mmap(at(region.start), region.size, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0);
  mmap(at(region.start + kAddressSpace), region.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  regions()[region.start] = region;
}

void unmap(Region region) {
  for (uintptr_t start : {region.start, region.start + kAddressSpace})
    mmap(at(start), region.size, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0);
  regions().erase(region.start);
}

CUresult allocate_on_host(uintptr_t& start, size_t size, Kind kind) {
  return in_context([&] {
    if (CUresult error = refuse_if_any_capture()) return error;
    if (!size) return start = 0, CUDA_SUCCESS;
    if (size > kMemoryBytes || !(start = reserve(size))) return CUDA_ERROR_OUT_OF_MEMORY;
    mprotect(at(start), size, PROT_READ | PROT_WRITE);
    return regions()[start] = {start, size, current_context()->device, kind}, CUDA_SUCCESS;
  });
}

CUresult release(uintptr_t start) {
  return in_context([&] {
    if (CUresult error = refuse_if_any_capture()) return error;
    const Region* region = find(start);
    if (!region || region->start != start || region->kind == Kind::Mapped) return CUDA_ERROR_INVALID_VALUE;
    finish_device(region->device);
    if (region->kind == Kind::Allocated) used[region->device] -= region->size;
    if (region->kind == Kind::Registered) return regions().erase(start), CUDA_SUCCESS;
    return unmap(*region), CUDA_SUCCESS;
  });
}

// The driver refuses a range that starts in its memory and leaves it.
bool fits(uintptr_t start, size_t size) {
  if (start - space >= kAddressSpace) return start != 0;
  for (uintptr_t next = start; next < start + size;) {
    const Region* region = find(next);
    if (!region) return false;
    next = region->start + region->size;
  }
  return true;
}

template <class T>
CUresult fill(CUdeviceptr start, T value, size_t count, CUstream stream) {
  return in_context([&] {
    if (!count) return CUDA_SUCCESS;
    if (!find(start) || !fits(start, count * sizeof(T)) || start % sizeof(T)) return CUDA_ERROR_INVALID_VALUE;
    sim::count("set bytes", count * sizeof(T));
    T* target = static_cast<T*>(cudasim_host_view(at(start)));
    return submit(stream, [=] { std::fill_n(target, count, value); });
  });
}

// ---- Running kernels

struct RunningKernel {
  int device;
  pthread_t thread;
  sigjmp_buf escape;
  struct sigaction earlier;
  std::vector<Region> opened;
};
RunningKernel* running;

// A GPU's faults never reach the host's handlers, so this goes past anything in the process that guards sigaction.
void set_handler(int signal, const struct sigaction* handler, struct sigaction* earlier) {
  static const auto real = reinterpret_cast<decltype(&sigaction)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "sigaction"));
  real(signal, handler, earlier);
}

void on_fault(int signal, siginfo_t* info, void* context) {
  if (!pthread_equal(running->thread, pthread_self())) {
    if (running->earlier.sa_flags & SA_SIGINFO) return running->earlier.sa_sigaction(signal, info, context);
    set_handler(SIGSEGV, &running->earlier, nullptr);
    return;
  }
  const Region* region = find(reinterpret_cast<uintptr_t>(info->si_addr));
  if (!region || !region->on_device() || !region->open_to(running->device)) siglongjmp(running->escape, 1);
  mprotect(at(region->start), region->size, PROT_READ | PROT_WRITE);
  running->opened.push_back(*region);
}

}  // namespace

void sim::run_on_device(int device, const Work& kernel) {
  const auto state = std::make_unique<RunningKernel>();
  state->device = device;
  state->thread = pthread_self();
  running = state.get();
  struct sigaction handler = {};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO | SA_NODEFER;
  set_handler(SIGSEGV, &handler, &running->earlier);
  if (sigsetjmp(running->escape, 0) == 0)
    kernel();
  else
    cudasim_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
  set_handler(SIGSEGV, &running->earlier, nullptr);
  for (const Region& region : running->opened) mprotect(at(region.start), region.size, PROT_NONE);
}

void* cudasim_host_view(const void* address) {
  Lock lock(mutex());
  const auto number = reinterpret_cast<uintptr_t>(address);
  const Region* region = find(number);
  return at(region && region->on_device() ? number + kAddressSpace : number);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context(
      [&] { return *total = kMemoryBytes, *free = *total - used[current_context()->device], CUDA_SUCCESS; });
}

CUresult cuMemAlloc(CUdeviceptr* start, size_t size) {
  return in_context([&] {
    if (CUresult error = refuse_if_any_capture()) return error;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    Physical memory;
    if (CUresult error = create(memory, current_context()->device, size)) return error;
    if ((*start = reserve(size))) map({*start, size, memory.device, Kind::Allocated}, memory.file);
    close(memory.file);
    return *start ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* result, size_t size, unsigned) {
  uintptr_t start = 0;
  const CUresult error = allocate_on_host(start, size, Kind::Managed);
  return *result = start, error;
}

CUresult cuMemHostAlloc(void** result, size_t size, unsigned) {
  uintptr_t start = 0;
  const CUresult error = allocate_on_host(start, size, Kind::Pinned);
  return *result = at(start), error;
}

CUresult cuMemHostRegister(void* memory, size_t size, unsigned) {
  return in_context([&] {
    const auto start = reinterpret_cast<uintptr_t>(memory);
    if (find(start)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return regions()[start] = {start, size, current_context()->device, Kind::Registered}, CUDA_SUCCESS;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* result, void* memory, unsigned) {
  return cuPointerGetAttribute(result, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, reinterpret_cast<CUdeviceptr>(memory));
}

CUresult cuMemFree(CUdeviceptr start) { return release(start); }
CUresult cuMemFreeHost(void* start) { return release(reinterpret_cast<uintptr_t>(start)); }
CUresult cuMemHostUnregister(void* start) { return release(reinterpret_cast<uintptr_t>(start)); }

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  return in_context([&] {
    const Region* region = find(address);
    if (!region) return CUDA_ERROR_NOT_FOUND;
    if (start) *start = region->start;
    if (size) *size = region->size;
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  return in_context([&] {
    const Region* region = find(address);
    if (!region) return CUDA_ERROR_INVALID_VALUE;
    const bool managed = region->kind == Kind::Managed;
    switch (which) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *static_cast<unsigned*>(value) = region->on_device() || managed ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:  // Through which kernels of the current context may reach it.
        *static_cast<CUdeviceptr*>(value) = address;
        return region->open_to(current_context()->device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: return *static_cast<unsigned*>(value) = managed, CUDA_SUCCESS;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return *static_cast<int*>(value) = region->device, CUDA_SUCCESS;
      default: return static_cast<CUresult>(cudasim_refuse("an attribute of cuPointerGetAttribute"));
    }
  });
}

// ---- Copies

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return in_context([&] {
    if (!size) return CUDA_SUCCESS;
    if (!fits(to, size) || !fits(from, size)) return CUDA_ERROR_INVALID_VALUE;
    count("copied bytes", size);
    void* target = cudasim_host_view(at(to));
    const auto* source = static_cast<const char*>(cudasim_host_view(at(from)));
    // Pageable memory is staged at once as a source, and makes the call wait as a target.
    if (!find(from) && !resolve(stream)->capture)
      return submit(stream, [target, staged = std::string(source, size)] {
        staged.copy(static_cast<char*>(target), staged.size());
      });
    if (CUresult error = submit(stream, [=] { memmove(target, source, size); })) return error;
    return find(to) ? CUDA_SUCCESS : finish_stream(stream);
  });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  if (CUresult error = cuMemcpyAsync(to, from, size, nullptr)) return error;
  return cuStreamSynchronize(nullptr);
}

static CUdeviceptr unified(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return cuMemcpy(unified(to), from, size); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) { return cuMemcpy(to, unified(from), size); }

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, from, size, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(unified(to), from, size, stream);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, unified(from), size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t count, CUstream stream) {
  return fill(start, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr start, unsigned value, size_t count, CUstream stream) {
  return fill(start, value, count, stream);
}
CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  return fill(address, value, 1, stream);
}

// ---- Virtual memory management

CUresult cuMemGetAllocationGranularity(size_t* granule, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  return *granule = kGranule, CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* start, size_t size, size_t, CUdeviceptr, unsigned long long) {
  Lock lock(mutex());
  if (size % kGranule) return CUDA_ERROR_INVALID_VALUE;
  return (*start = reserve(size)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr, size_t) { return CUDA_SUCCESS; }

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long) {
  Lock lock(mutex());
  if (size % kGranule) return CUDA_ERROR_INVALID_VALUE;
  if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) return CUDA_ERROR_NOT_PERMITTED;
  Physical memory;
  if (CUresult error = create(memory, properties->location.id, size)) return error;
  return *handle = reinterpret_cast<uintptr_t>(new Physical(memory)), CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  Lock lock(mutex());
  const std::unique_ptr<Physical> memory(reinterpret_cast<Physical*>(handle));
  used[memory->device] -= memory->size;
  return close(memory->file), CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  Lock lock(mutex());
  const auto* memory = reinterpret_cast<Physical*>(handle);
  if (start % kGranule || size != memory->size || offset || find(start)) return CUDA_ERROR_INVALID_VALUE;
  return map({start, size, memory->device, Kind::Mapped}, memory->file), CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc* access, size_t count) {
  Lock lock(mutex());
  if (!fits(start, size)) return CUDA_ERROR_INVALID_VALUE;
  for (auto it = regions().lower_bound(start); it != regions().lower_bound(start + size); ++it) {
    for (size_t i = 0; i < count; ++i) {
      const unsigned device = 1u << access[i].location.id;
      it->second.granted = access[i].flags ? it->second.granted | device : it->second.granted & ~device;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  Lock lock(mutex());
  if (!fits(start, size)) return CUDA_ERROR_INVALID_VALUE;
  for (uintptr_t next = start; next < start + size;) {
    const Region region = *find(next);
    unmap(region);
    next = region.start + region.size;
  }
  return CUDA_SUCCESS;
}
