// The hooks of the functions that capture, change and launch graphs.
#include <utility>

#include "cuda/intercept/order_hooks.h"
#include "cuda/memory/graphs.h"

namespace tensorsan {
namespace {

void give_up() { unchecked("the arguments of some CUDA graphs", "their nodes were changed after the capture"); }

// `graph` is null if the capture failed.
void note_capture_ended(Handle graph) {
  const StateLock lock;
  if (graph && !graphs().is_mixed) {
    graphs().blocks[graph] = graphs().capturing;
    graphs().editable.insert(graph);
  }
  graphs().capturing.clear();
  if (state.captures) --state.captures;
  state.order.finished_everything();  // The order was not followed meanwhile.
}

void note_instantiated(Handle executable, Handle graph) {
  const StateLock lock;
  graphs().blocks[executable] = graphs().blocks[graph];
}

std::vector<Pointer> pointers_of(Handle executable) {
  const StateLock lock;
  std::vector<Pointer> pointers;
  if (const auto found = graphs().blocks.find(executable); found != graphs().blocks.end())
    for (const BlockPtr& block : found->second)
      pointers.push_back({block->data.start, Pointer::kParameter, -1, 0, block});
  return pointers;
}

Status begin_capture(const Call& call) {
  locked([] { graphs().is_mixed = state.captures++; });
  const Status status = call.perform();
  if (status) note_capture_ended(nullptr);
  return status;
}

Status end_capture(const Call& call, Opaque, Handle* graph) {
  const Status status = call.perform();
  note_capture_ended(status || !graph ? nullptr : *graph);
  return status;
}

Status instantiate(const Call& call, Handle* executable, Handle graph) {
  const Status status = call.perform();
  if (!status) note_instantiated(*executable, graph);
  return status;
}

Status update_executable(const Call& call, Handle executable, Handle graph) {
  const Status status = call.perform();
  if (!status) note_instantiated(executable, graph);
  return status;
}

Status destroy_graph(const Call& call, Handle graph) {
  locked([&] {
    graphs().blocks.erase(graph);
    graphs().editable.erase(graph);
  });
  return call.perform();
}

Status change_executable(const Call& call, Handle executable) {
  give_up();
  return destroy_graph(call, executable);
}

// The node's graph is not known, so all are forgotten. Those that are executable already keep their arguments.
Status change_node(const Call& call) {
  give_up();
  locked([] {
    for (const Handle graph : std::exchange(graphs().editable, {})) graphs().blocks.erase(graph);
  });
  return call.perform();
}

Status add_event_node(const Call& call) {
  state.graphs_have_events = true;
  return call.perform();
}

Status launch_graph(const Call& call, Handle executable, Handle stream) {
  if (core->asleep()) return call.perform();
  Launch launch = call.launch(Launch::kGraph, stream);
  launch.name = "a CUDA graph";
  launch.pointers = pointers_of(executable);
  const auto watch = [&] {
    const bool is_known = launch.device >= 0 && !launch.pointers.empty();
    return is_known ? watch_launch(launch, call.perform) : perform_unchecked(launch, call.perform);
  };
  return state.graphs_have_events ? between_all_work(watch) : watch();
}

const HookTable kHooks = {
    BOTH(ASYNC, kEveryone, "StreamBeginCapture", begin_capture),
    ASYNC(kEveryone, "cuStreamBeginCapture_v2", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamBeginCaptureToGraph", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamBeginRecaptureToGraph", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamEndCapture", end_capture),
    BOTH(HOOK, kEveryone, "GraphInstantiate", instantiate),
    HOOK(kEveryone, "cuGraphInstantiate_v2", instantiate),
    BOTH(HOOK, kEveryone, "GraphInstantiateWithFlags", instantiate),
    BOTH(ASYNC, kEveryone, "GraphInstantiateWithParams", instantiate),
    BOTH(ASYNC, kEveryone, "GraphLaunch", launch_graph),
    BOTH(HOOK, kEveryone, "GraphDestroy", destroy_graph),
    BOTH(HOOK, kEveryone, "GraphExecDestroy", destroy_graph),
    BOTH(HOOK, kEveryone, "GraphExecUpdate", update_executable),
    HOOK(kEveryone, "cuGraphExecUpdate_v2", update_executable),
    BOTH(HOOK, kEveryone, "GraphExecNodeSetParams", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecKernelNodeSetParams", change_executable),
    HOOK(kEveryone, "cuGraphExecKernelNodeSetParams_v2", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecMemcpyNodeSetParams", change_executable),
    HOOK(kEveryone, "cudaGraphExecMemcpyNodeSetParams1D", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecMemsetNodeSetParams", change_executable),
    BOTH(HOOK, kEveryone, "GraphNodeSetEnabled", change_executable),
    BOTH(HOOK, kEveryone, "GraphNodeSetParams", change_node),
    HOOK(kEveryone, "cuGraphNodeSetParams_v2", change_node),
    BOTH(HOOK, kEveryone, "GraphKernelNodeSetParams", change_node),
    HOOK(kEveryone, "cuGraphKernelNodeSetParams_v2", change_node),
    BOTH(HOOK, kEveryone, "GraphMemcpyNodeSetParams", change_node),
    HOOK(kEveryone, "cudaGraphMemcpyNodeSetParams1D", change_node),
    BOTH(HOOK, kEveryone, "GraphMemsetNodeSetParams", change_node),
    BOTH(HOOK, kEveryone, "GraphDestroyNode", change_node),
    BOTH(HOOK, kEveryone, "GraphAddEventRecordNode", add_event_node),
    BOTH(HOOK, kEveryone, "GraphAddEventWaitNode", add_event_node),
};

}  // namespace
}  // namespace tensorsan
