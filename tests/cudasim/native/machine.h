// The state that the parts of the simulated driver share. One lock covers all of it.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "cudasim.h"

using Work = std::function<void()>;

struct CUctx_st {
  int device;
  bool active = false;
  bool peer_enabled = false;
};

struct CUgraph_st {
  std::vector<Work> nodes;  // In the order of capture, which respects every dependency.
  cuuint64_t id = 0;
  CUstream origin = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  pthread_t thread{};
  bool invalidated = false;
};

// Work waits in the queue for as long as CUDA's rules allow, which makes a missing dependency show.
struct CUstream_st {
  int device = 0;
  bool blocking = true;
  int priority = 0;
  std::deque<Work> queue;
  size_t submitted = 0, finished = 0;
  CUgraph capture = nullptr;
};

#pragma GCC visibility push(hidden)
namespace sim {

constexpr int kDevices = 2;
constexpr size_t kMemoryBytes = size_t{8} << 30;

// State is never destroyed, because torch calls CUDA from its own static destructors.
template <class T>
T& immortal() {
  static T* instance = new T;
  return *instance;
}

using Lock = std::lock_guard<std::recursive_mutex>;
inline std::recursive_mutex& mutex() { return immortal<std::recursive_mutex>(); }

// devices.cpp
CUcontext context_of(int device);
CUcontext current_context();
CUresult context_error();
void count(const char* what, size_t amount = 1);

// Runs an API function that needs a healthy current context, and reports a fault that showed meanwhile.
template <class Body>
CUresult in_context(Body body) {
  Lock lock(mutex());
  if (CUresult error = context_error()) return error;
  const CUresult result = body();
  return cudasim_sticky_error() ? cudasim_sticky_error() : result;
}

// streams.cpp
CUstream resolve(CUstream stream);
const std::vector<CUstream>& all_streams();
CUresult submit(CUstream stream, Work work);
CUresult finish_stream(CUstream stream);
void finish_device(int device);

// graphs.cpp
CUresult break_capture(CUgraph capture, CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
CUresult refuse_if_any_capture();

// memory.cpp
// Runs `kernel` with only the memory open that `device` may touch. A fault becomes the sticky error.
void run_on_device(int device, const Work& kernel);

}  // namespace sim
#pragma GCC visibility pop
