// The hooks of the functions that capture, change and launch graphs.
#pragma once

#include "cuda/intercept/hook.h"

namespace tensorsan {

Status begin_capture(const Call& call, Handle stream, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e);
Status end_capture(const Call& call, Handle stream, Handle* graph);
Status instantiate(const Call& call, Handle* executable, Handle graph, Opaque a, Opaque b, Opaque c);
Status update_executable(const Call& call, Handle executable, Handle graph, Opaque a, Opaque b);
Status change_executable(const Call& call, Handle executable, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e);
Status change_node(const Call& call, Handle node, Opaque a, Opaque b, Opaque c, Opaque d);
Status destroy_graph(const Call& call, Handle graph);
Status launch_graph(const Call& call, Handle executable, Handle stream);

// These give a graph a node that orders it with work outside it.
Status add_event_node(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e);
Status event_record_with_flags(const Call& call, Handle event, Handle stream, unsigned flags);
Status stream_wait_with_flags(const Call& call, Handle stream, Handle event, unsigned flags);

}  // namespace tensorsan
