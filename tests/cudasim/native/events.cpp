// Events, which order streams and time them.
#include "handles.h"

using namespace sim;

struct CUevent_st {
  CUcontext context = nullptr;
  bool timed = false;
  Point point = {};
  CUgraph capture = nullptr;
  std::shared_ptr<Clock::time_point> completed = {};  // Of the latest record.
};

namespace {

Handles<CUevent_st>& events() { return immortal<Handles<CUevent_st>>(); }
CUevent checked(CUevent event) { return events().checked(event, "event"); }

// Runs an API function that takes an event.
template <class Body>
CUresult with_event(CUevent event, Body body) {
  return in_context([&] { return event ? (checked(event), body()) : CUDA_ERROR_INVALID_HANDLE; });
}

CUresult refuse_if_captured(CUevent event) {
  return event->capture ? break_capture(event->capture, CUDA_ERROR_CAPTURED_EVENT) : refuse_if_any_capture();
}

}  // namespace

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return in_context(
      [&] { return *event = events().create({current_context(), !(flags & CU_EVENT_DISABLE_TIMING)}), CUDA_SUCCESS; });
}

CUresult cuEventDestroy(CUevent event) {
  if (CUresult error = initialisation_error()) return error;
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  Lock lock;
  return events().destroy(checked(event)), CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return with_event(event, [&] {
    stream = resolve(stream);
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    Task stamp;
    const auto completed = event->timed && !stream->capture ? std::make_shared<Clock::time_point>() : nullptr;
    if (completed) stamp.work = [completed] { *completed = Clock::now(); };
    if (CUresult error = submit(stream, stamp)) return error;
    event->point = stream->capture ? Point{} : end_of(stream->queue);
    event->capture = stream->capture;
    event->completed = completed;
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned) { return cuEventRecord(event, stream); }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return with_event(event, [&] {
    stream = resolve(stream);
    if (event->capture && event->capture->origin) return set_capture(stream, event->capture), CUDA_SUCCESS;
    if (stream->capture && event->point.queue)
      return break_capture(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return order_after(stream->queue, event->point), CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return with_event(event, [&] {
    if (CUresult error = refuse_if_captured(event)) return error;
    return poll(event->point);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return with_event(event, [&] {
    count("synchronisations");
    if (CUresult error = refuse_if_captured(event)) return error;
    return finish(event->point), CUDA_SUCCESS;
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return with_event(start, [&] {
    if (!end || !checked(end)->completed || !start->completed) return CUDA_ERROR_INVALID_HANDLE;
    if (!has_passed(start->point) || !has_passed(end->point)) return CUDA_ERROR_NOT_READY;
    // Callers divide by it, and a GPU's clock has a resolution of about half a microsecond.
    const float elapsed = std::chrono::duration<float, std::milli>(*end->completed - *start->completed).count();
    return *milliseconds = std::abs(elapsed) < 0.0005f ? 0.0005f : elapsed, CUDA_SUCCESS;
  });
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
