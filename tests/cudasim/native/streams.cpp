// Lazy streams, and the events that order them.
#include "machine.h"

using namespace sim;

struct CUevent_st {
  int device;
  CUstream stream = nullptr;
  size_t position = 0;
  CUgraph capture = nullptr;
};

namespace {

struct Streams : std::vector<CUstream> {};

CUstream create_stream(int device, bool blocking, int priority = 0) {
  auto* stream = new CUstream_st;
  stream->device = device;
  stream->blocking = blocking;
  stream->priority = priority;
  immortal<Streams>().push_back(stream);
  return stream;
}

CUstream legacy_stream(int device) {
  static CUstream streams[kDevices];
  return streams[device] ? streams[device] : streams[device] = create_stream(device, true);
}

void run_until(CUstream stream, size_t position) {
  while (stream->finished < position && !stream->queue.empty()) {
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    if (!cudasim_sticky_error()) work();
    ++stream->finished;
  }
}

void enqueue(CUstream stream, Work work) {
  stream->queue.push_back(std::move(work));
  ++stream->submitted;
}

void wait_for(CUstream waiter, CUstream other, size_t position) {
  if (other && other != waiter && other->finished < position) enqueue(waiter, [=] { run_until(other, position); });
}

// The first query finds the work unfinished, as it may on a GPU, and the next one finds it done.
CUresult query(CUstream stream, size_t position) {
  if (!stream || stream->finished >= position) return CUDA_SUCCESS;
  run_until(stream, position);
  return CUDA_ERROR_NOT_READY;
}

CUresult refuse_if_captured(CUevent event) {
  return event->capture ? break_capture(event->capture, CUDA_ERROR_CAPTURED_EVENT) : refuse_if_any_capture();
}

}  // namespace

const std::vector<CUstream>& sim::all_streams() { return immortal<Streams>(); }

CUstream sim::resolve(CUstream stream) {
  const int device = current_context()->device;
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return legacy_stream(device);
  if (stream != CU_STREAM_PER_THREAD) return stream;
  thread_local CUstream own[kDevices];
  return own[device] ? own[device] : own[device] = create_stream(device, true);
}

CUresult sim::submit(CUstream stream, Work work) {
  stream = resolve(stream);
  if (stream->capture) {
    if (stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (work) stream->capture->nodes.push_back(std::move(work));
    return CUDA_SUCCESS;
  }
  // The legacy stream and the blocking streams of its device wait for each other.
  const CUstream legacy = legacy_stream(stream->device);
  if (stream == legacy) {
    for (CUstream other : all_streams()) {
      if (!other->blocking || other->device != stream->device) continue;
      if (other->capture) return break_capture(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      wait_for(stream, other, other->submitted);
    }
  } else if (stream->blocking) {
    wait_for(stream, legacy, legacy->submitted);
  }
  if (work) enqueue(stream, std::move(work));
  return CUDA_SUCCESS;
}

CUresult sim::finish_stream(CUstream stream) {
  stream = resolve(stream);
  if (stream->capture) return break_capture(stream->capture);
  if (CUresult error = submit(stream, nullptr)) return error;
  run_until(stream, stream->submitted);
  return CUDA_SUCCESS;
}

void sim::finish_device(int device) {
  for (size_t i = 0; i < all_streams().size(); ++i)
    if (CUstream stream = all_streams()[i]; stream->device == device) run_until(stream, stream->submitted);
}

CUresult cudasim_begin_operator(CUstream stream) {
  return in_context([&] { return count("operators"), finish_stream(stream); });
}

CUresult cuCtxSynchronize() {
  return in_context([] {
    count("synchronisations");
    for (CUstream stream : all_streams())
      if (stream->capture && stream->device == current_context()->device) return break_capture(stream->capture);
    return finish_device(current_context()->device), CUDA_SUCCESS;
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return in_context([&] {
    return *stream = create_stream(current_context()->device, !(flags & CU_STREAM_NON_BLOCKING), priority),
           CUDA_SUCCESS;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

// Queued work outlives its stream, so the stream is kept.
CUresult cuStreamDestroy(CUstream) { return context_error(); }

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return in_context([&] { return *flags = resolve(stream)->blocking ? 0 : CU_STREAM_NON_BLOCKING, CUDA_SUCCESS; });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return in_context([&] { return *priority = resolve(stream)->priority, CUDA_SUCCESS; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return in_context([&] { return *context = context_of(resolve(stream)->device), CUDA_SUCCESS; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&] {
    count("synchronisations");
    if (CUresult error = refuse_if_any_capture()) return error;
    return finish_stream(stream);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return in_context([&] {
    stream = resolve(stream);
    if (stream->capture) return break_capture(stream->capture);
    if (CUresult error = refuse_if_any_capture()) return error;
    if (CUresult error = submit(stream, nullptr)) return error;
    return query(stream, stream->submitted);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return in_context([&] {
    stream = resolve(stream);
    if (event->capture && event->capture->origin) return stream->capture = event->capture, CUDA_SUCCESS;
    if (stream->capture && event->stream) return break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return wait_for(stream, event->stream, event->position), CUDA_SUCCESS;
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return in_context([&] { return submit(stream, [=] { function(data); }); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context([&] { return *event = new CUevent_st{current_context()->device}, CUDA_SUCCESS; });
}

CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] {
    stream = resolve(stream);
    if (event->device != stream->device) return CUDA_ERROR_INVALID_HANDLE;
    if (CUresult error = submit(stream, nullptr)) return error;
    *event = {event->device, stream->capture ? nullptr : stream, stream->submitted, stream->capture};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned) { return cuEventRecord(event, stream); }

CUresult cuEventQuery(CUevent event) {
  return in_context([&] {
    if (CUresult error = refuse_if_captured(event)) return error;
    return query(event->stream, event->position);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return in_context([&] {
    count("synchronisations");
    if (CUresult error = refuse_if_captured(event)) return error;
    return query(event->stream, event->position), CUDA_SUCCESS;
  });
}

// Simulated work takes no time that would mean anything.
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return *milliseconds = 1, context_error(); }
