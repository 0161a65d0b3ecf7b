#include "cuda/intercept/graph_hooks.h"

#include "cuda/intercept/order_hooks.h"
#include "cuda/memory/graphs.h"

namespace tensorsan {
namespace {

constexpr unsigned kExternal = 1;  // CU_EVENT_RECORD_EXTERNAL and CU_EVENT_WAIT_EXTERNAL

std::atomic<bool> graphs_have_events;

void give_up() { unchecked("the arguments of some CUDA graphs", "their nodes were changed after the capture"); }

}  // namespace

Status begin_capture(const Call& call, Handle stream, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e) {
  capture_begins();
  const Status status = call.original(stream, a, b, c, d, e);
  if (status) capture_ended(nullptr);
  return status;
}

Status end_capture(const Call& call, Handle stream, Handle* graph) {
  const Status status = call.original(stream, graph);
  capture_ended(status || !graph ? nullptr : *graph);
  return status;
}

Status instantiate(const Call& call, Handle* executable, Handle graph, Opaque a, Opaque b, Opaque c) {
  const Status status = call.original(executable, graph, a, b, c);
  if (!status) graph_instantiated(*executable, graph);
  return status;
}

Status update_executable(const Call& call, Handle executable, Handle graph, Opaque a, Opaque b) {
  const Status status = call.original(executable, graph, a, b);
  if (!status) graph_instantiated(executable, graph);
  return status;
}

Status change_executable(const Call& call, Handle executable, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e) {
  give_up();
  graph_destroyed(executable);
  return call.original(executable, a, b, c, d, e);
}

Status change_node(const Call& call, Handle node, Opaque a, Opaque b, Opaque c, Opaque d) {
  give_up();
  graph_node_changed();
  return call.original(node, a, b, c, d);
}

Status destroy_graph(const Call& call, Handle graph) {
  graph_destroyed(graph);
  return call.original(graph);
}

Status launch_graph(const Call& call, Handle executable, Handle stream) {
  if (core->asleep()) return call.original(executable, stream);
  Launch launch = call.launch(Launch::kGraph, stream);
  launch.name = "a CUDA graph";
  launch.pointers = pointers_of_graph(executable);
  const auto perform = [&] { return call.original(executable, stream); };
  const auto watch = [&] {
    return launch.device < 0 || launch.pointers.empty() ? perform_unchecked(launch, perform)
                                                        : watch_launch(launch, perform);
  };
  return graphs_have_events ? between_all_work(watch) : watch();
}

Status add_event_node(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e) {
  graphs_have_events = true;
  return call.original(a, b, c, d, e);
}

Status event_record_with_flags(const Call& call, Handle event, Handle stream, unsigned flags) {
  if (flags & kExternal) graphs_have_events = true;
  return event_record(call, event, stream, flags);
}

Status stream_wait_with_flags(const Call& call, Handle stream, Handle event, unsigned flags) {
  if (flags & kExternal) graphs_have_events = true;
  return stream_wait(call, stream, event, flags);
}

}  // namespace tensorsan
