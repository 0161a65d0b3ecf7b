#include "cuda/memory/graphs.h"

#include <set>
#include <utility>

namespace tensorsan {
namespace {

struct Graphs : std::map<Handle, std::set<BlockPtr>> {
  std::set<BlockPtr> capturing;
  std::set<Handle> editable;  // The keys that are not executable.
  bool mixed = false;         // Captures overlapped, so whose blocks those are is not known.
};

}  // namespace

void capture_begins() {
  const StateLock lock;
  immortal<Graphs>().mixed = state.captures++;
}

void capture_ended(Handle graph) {
  const StateLock lock;
  auto& graphs = immortal<Graphs>();
  if (graph && !graphs.mixed) {
    graphs[graph] = graphs.capturing;
    graphs.editable.insert(graph);
  }
  graphs.capturing.clear();
  if (state.captures) --state.captures;
  state.order.finished_everything();  // The order was not followed meanwhile.
}

void note_captured(const Launch& launch) {
  const StateLock lock;
  for (const Pointer& pointer : launch.pointers)
    if (pointer.block && pointer.holder == Pointer::kParameter) immortal<Graphs>().capturing.insert(pointer.block);
}

void graph_instantiated(Handle executable, Handle graph) {
  const StateLock lock;
  immortal<Graphs>()[executable] = immortal<Graphs>()[graph];
}

void graph_destroyed(Handle handle) {
  const StateLock lock;
  immortal<Graphs>().erase(handle);
  immortal<Graphs>().editable.erase(handle);
}

void graph_node_changed() {
  const StateLock lock;
  for (const Handle graph : std::exchange(immortal<Graphs>().editable, {})) immortal<Graphs>().erase(graph);
}

std::vector<Pointer> pointers_of_graph(Handle executable) {
  const StateLock lock;
  std::vector<Pointer> pointers;
  if (const auto found = immortal<Graphs>().find(executable); found != immortal<Graphs>().end())
    for (const BlockPtr& block : found->second)
      pointers.push_back({block->data.start, Pointer::kParameter, -1, 0, block});
  return pointers;
}

}  // namespace tensorsan
