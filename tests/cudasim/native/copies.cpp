// Copies, fills and single words. When each waits is from "API synchronization behavior" in CUDA's reference.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <string>
#include <thread>

#include "memory.h"

using namespace sim;

namespace {

CUdeviceptr unified(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

template <class T>
T* host_view(CUdeviceptr address) {
  return static_cast<T*>(cudasim_host_view(at(address)));
}

bool is_device_memory(CUdeviceptr address) {
  const Region* region = find(address);
  return region && (region->on_device() || region->kind == Kind::Managed);
}

struct Copy {
  CUdeviceptr to, from;
  size_t width, height = 1, to_pitch = width, from_pitch = width;
  bool names_contexts = false;  // As the Peer functions do.

  size_t span(size_t pitch) const { return (height - 1) * pitch + width; }
};

// Without peer access the driver goes through the host, which it does for mapped memory only if told both contexts.
bool lacks_route(const Copy& copy) {
  const Region *to = find(copy.to), *from = find(copy.from);
  if (copy.names_contexts || !to || !from || !to->on_device() || !from->on_device()) return false;
  if (to->device() == from->device() || (to->kind != Kind::Mapped && from->kind != Kind::Mapped)) return false;
  return !to->open_to(from->context) && !from->open_to(to->context);
}

CUresult copy_async(const Copy& copy, CUstream stream) {
  return in_context([&] {
    stream = resolve(stream);
    if (!copy.width || !copy.height) return CUDA_SUCCESS;
    if (copy.height > 1 && std::min(copy.to_pitch, copy.from_pitch) < copy.width) return CUDA_ERROR_INVALID_VALUE;
    if (!fits(copy.to, copy.span(copy.to_pitch)) || !fits(copy.from, copy.span(copy.from_pitch)) || lacks_route(copy))
      return CUDA_ERROR_INVALID_VALUE;
    count("copied bytes", copy.width * copy.height);
    char *target = host_view<char>(copy.to), *source = host_view<char>(copy.from);
    // Pageable memory is staged at once as a source, and makes the call wait as a target.
    std::shared_ptr<std::string> staged;
    if (!find(copy.from) && !stream->capture)
      staged = std::make_shared<std::string>(source, copy.span(copy.from_pitch));
    const auto move_rows = [=] {
      const char* rows = staged ? staged->data() : source;
      for (size_t row = 0; row < copy.height; ++row)
        memmove(target + row * copy.to_pitch, rows + row * copy.from_pitch, copy.width);
    };
    if (CUresult error = submit(stream, {Task::kBounded, move_rows})) return error;
    return find(copy.to) ? CUDA_SUCCESS : finish_stream(stream);
  });
}

CUresult copy_blocking(const Copy& copy) {
  return in_context([&] {
    if (CUresult error = refuse_if_any_capture()) return error;
    if (!is_device_memory(copy.to) || (find(copy.from) && !is_device_memory(copy.from)))
      return copy_async(copy, nullptr) ?: cuStreamSynchronize(nullptr);
    // The call returns once pageable memory is staged, and at once for a copy within the GPUs.
    if (!find(copy.from))
      if (CUresult error = cuStreamSynchronize(nullptr)) return error;
    return copy_async(copy, nullptr);
  });
}

Copy between_peers(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return {.to = to, .from = from, .width = size, .names_contexts = true};
}

// Arrays are not simulated, so a copy of one has no address and is refused.
Copy of_rows(const CUDA_MEMCPY2D& c) {
  const auto start = [](CUmemorytype type, const void* host, CUdeviceptr device, size_t offset) -> CUdeviceptr {
    return type == CU_MEMORYTYPE_ARRAY ? 0 : (type == CU_MEMORYTYPE_HOST ? unified(host) : device) + offset;
  };
  return {start(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstY * c.dstPitch + c.dstXInBytes),
          start(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcY * c.srcPitch + c.srcXInBytes),
          c.WidthInBytes,
          c.Height,
          c.dstPitch,
          c.srcPitch};
}

template <class T>
bool holds(CUdeviceptr start, size_t count) {
  return find(start) && fits(start, count * sizeof(T)) && start % sizeof(T) == 0;
}

template <class T>
CUresult fill_async(CUdeviceptr start, T value, size_t count, CUstream stream) {
  return in_context([&] {
    stream = resolve(stream);
    if (!count) return CUDA_SUCCESS;
    if (!holds<T>(start, count)) return CUDA_ERROR_INVALID_VALUE;
    sim::count("set bytes", count * sizeof(T));
    return submit(stream, {Task::kBounded, [=, target = host_view<T>(start)] { std::fill_n(target, count, value); }});
  });
}

// Waits only if the memory is the host's.
template <class T>
CUresult fill_blocking(CUdeviceptr start, T value, size_t count) {
  return in_context([&] {
    if (CUresult error = fill_async(start, value, count, nullptr)) return error;
    return !count || is_device_memory(start) ? CUDA_SUCCESS : cuStreamSynchronize(nullptr);
  });
}

bool satisfies(cuuint32_t word, cuuint32_t value, unsigned flags) {
  switch (flags & ~CU_STREAM_WAIT_VALUE_FLUSH) {
    case CU_STREAM_WAIT_VALUE_EQ: return word == value;
    case CU_STREAM_WAIT_VALUE_AND: return word & value;
    case CU_STREAM_WAIT_VALUE_NOR: return ~(word | value);
    default: return static_cast<int32_t>(word - value) >= 0;
  }
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return copy_blocking({to, from, size}); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) { return cuMemcpy(to, from, size); }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return cuMemcpy(unified(to), from, size); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) { return cuMemcpy(to, unified(from), size); }
CUresult cuMemcpy2D(const CUDA_MEMCPY2D* copy) { return copy_blocking(of_rows(*copy)); }
CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* copy) { return cuMemcpy2D(copy); }
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size) {
  return copy_blocking(between_peers(to, from, size));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy_async({to, from, size}, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, from, size, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyAsync(unified(to), from, size, stream);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return cuMemcpyAsync(to, unified(from), size, stream);
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) { return copy_async(of_rows(*copy), stream); }
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size, CUstream stream) {
  return copy_async(between_peers(to, from, size), stream);
}

CUresult cuMemsetD8(CUdeviceptr start, unsigned char value, size_t count) { return fill_blocking(start, value, count); }
CUresult cuMemsetD16(CUdeviceptr start, unsigned short value, size_t count) {
  return fill_blocking(start, value, count);
}
CUresult cuMemsetD32(CUdeviceptr start, unsigned value, size_t count) { return fill_blocking(start, value, count); }

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t count, CUstream stream) {
  return fill_async(start, value, count, stream);
}
CUresult cuMemsetD16Async(CUdeviceptr start, unsigned short value, size_t count, CUstream stream) {
  return fill_async(start, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr start, unsigned value, size_t count, CUstream stream) {
  return fill_async(start, value, count, stream);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  return fill_async(address, value, 1, stream);
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return in_context([&] {
    if (!holds<cuuint32_t>(address, 1)) return CUDA_ERROR_INVALID_VALUE;
    const auto wait = [=, word = host_view<cuuint32_t>(address)] {
      while (!satisfies(std::atomic_ref(*word), value, flags) && !cudasim_sticky_error())
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    };
    return submit(stream, {Task::kUnbounded, wait});
  });
}
