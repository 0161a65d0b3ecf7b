// The hooks of the functions that make and destroy streams, and that order their work.
#pragma once

#include "cuda/intercept/hook.h"

namespace tensorsan {

// Each takes the arguments of its longest variant, and passes on unread those that a shorter one lacks.
Status stream_create(const Call& call, Handle* stream, Opaque a, Opaque b, Opaque c);
Status stream_destroy(const Call& call, Handle stream);
Status event_record(const Call& call, Handle event, Handle stream, unsigned flags);
Status event_destroy(const Call& call, Handle event);
Status stream_wait(const Call& call, Handle stream, Handle event, unsigned flags);
// For cuStreamWaitValue32 and its relatives: anything may be what the stream waits for.
Status stream_wait_for_value(const Call& call, Handle stream, Opaque a, Opaque b, Opaque c);
// For cudaLaunchHostFunc and cudaStreamAddCallback, which may tell the host that the stream has got so far.
Status host_function(const Call& call, Handle stream, Opaque function, Opaque data, Opaque flags);
Status stream_done(const Call& call, Handle stream);
Status event_done(const Call& call, Handle event);
Status device_done(const Call& call, Handle argument);
Status free_memory(const Call& call, Handle memory);
// For cudaEventElapsedTime, which succeeds only once both events have happened.
Status events_done(const Call& call, float* milliseconds, Handle start, Handle end);

// Some functions order work as a side effect, or across whole contexts. All work so far is then taken to have finished,
// which can hide a race but cannot invent one.
Status orders_all_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d);
// The same before and after `perform`.
Status between_all_work(const Perform& perform);

// After a copy. `is_done` says that the call returns only when its stream has finished. Returns `status`.
Status note_copy(const Call& call, Status status, Handle stream, bool is_done);

}  // namespace tensorsan
