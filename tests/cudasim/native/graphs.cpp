// Stream capture and graphs. A call that is illegal during a capture fails and invalidates it.
#include <utility>

#include "machine.h"

using namespace sim;

struct CUgraphExec_st {
  std::vector<Task> nodes;
};

namespace {

struct Capturing : std::set<CUstream> {};

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstreamCaptureStatus status_of(CUgraph capture) {
  if (!capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

const std::set<CUstream>& sim::capturing_streams() { return immortal<Capturing>(); }

void sim::set_capture(CUstream stream, CUgraph capture) {
  stream->capture = capture;
  capture ? void(immortal<Capturing>().insert(stream)) : void(immortal<Capturing>().erase(stream));
}

CUgraph sim::implicit_capture(CUstream stream) {
  if (stream != stream->context->legacy) return nullptr;
  for (CUstream other : capturing_streams())
    if (other->queue->blocking && other->context == stream->context) return other->capture;
  return nullptr;
}

CUresult sim::break_capture(CUgraph capture, CUresult error) { return capture->invalidated = true, error; }

// The rule for "potentially unsafe" calls, from the documentation of cuThreadExchangeStreamCaptureMode.
CUresult sim::refuse_if_any_capture() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (CUstream stream : capturing_streams()) {
    const CUgraph capture = stream->capture;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode;
    if (both_global || pthread_equal(capture->thread, pthread_self())) return break_capture(capture);
  }
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, thread_mode), CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return in_context([&] {
    static cuuint64_t captures = 0;
    stream = resolve(stream);
    if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    return set_capture(stream, new CUgraph_st{{}, ++captures, stream, mode, pthread_self()}), CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context([&] {
    const CUgraph capture = resolve(stream)->capture;
    if (!capture || capture->origin != resolve(stream)) return CUDA_ERROR_ILLEGAL_STATE;
    for (CUstream joined : std::set(capturing_streams()))
      if (joined->capture == capture) set_capture(joined, nullptr);
    capture->origin = nullptr;
    *graph = capture->invalidated ? nullptr : capture;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode**, const CUgraphEdgeData**, size_t* dependencies) {
  return in_context([&] {
    if (implicit_capture(resolve(stream))) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const CUgraph capture = resolve(stream)->capture;
    *status = status_of(capture);
    if (id) *id = capture ? capture->id : 0;
    if (graph) *graph = capture;
    if (dependencies) *dependencies = 0;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return *count = nodes ? 0 : graph->nodes.size(), CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context([&] { return *executable = new CUgraphExec_st{graph->nodes}, CUDA_SUCCESS; });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&] {
    stream = resolve(stream);
    for (const Task& node : executable->nodes)
      if (CUresult error = submit(stream, node)) return error;
    return CUDA_SUCCESS;
  });
}

// Events may still point at the graph, so only its nodes go.
CUresult cuGraphDestroy(CUgraph graph) { return graph->nodes.clear(), CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return delete executable, CUDA_SUCCESS; }
