// Follows captures, and remembers the blocks that each graph's foreign kernels were given.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

void capture_begins();
// `graph` is null if the capture failed.
void capture_ended(Handle graph);
void note_captured(const Launch& launch);
void graph_instantiated(Handle executable, Handle graph);
// Of a graph or an executable one.
void graph_destroyed(Handle handle);
// A node was given other arguments, in a graph that is not known. Those that are executable already keep theirs.
void graph_node_changed();
std::vector<Pointer> pointers_of_graph(Handle executable);

}  // namespace tensorsan
