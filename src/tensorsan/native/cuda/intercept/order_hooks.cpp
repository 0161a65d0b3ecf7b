#include "cuda/intercept/order_hooks.h"

#include "cuda/detect/faults.h"
#include "cuda/detect/indices.h"

namespace tensorsan {
namespace {

// Tells the order what a call that succeeded has established.
template <class Update>
Status ordered(const Call& call, Status status, Update update) {
  report_bad_indices();
  if (is_sticky(status)) note_late_error(status);
  const int device = status || state.captures ? -1 : call.device();
  const StateLock lock;
  if (device >= 0) update(device);
  return status;
}

// For a call that adds to a stream, which may hold work that we did not see.
template <class Update>
Status queued(const Call& call, Status status, Handle handle, Update update) {
  return ordered(call, status, [&](int device) {
    Order::Stream& stream = stream_of(device, call.stream(handle));
    update(stream);
    note_queued(stream);
  });
}

void order_all_work() {
  const StateLock lock;
  state.order.finished_everything();
}

}  // namespace

Status stream_create(const Call& call, Handle* stream, Opaque a, Opaque b, Opaque c) {
  const Status status = call.original(stream, a, b, c);
  const StateLock lock;
  if (!status) note_created(*stream);
  return status;
}

Status stream_destroy(const Call& call, Handle stream) {
  locked([&] { note_destroyed(stream); });
  return call.original(stream);
}

Status event_record(const Call& call, Handle event, Handle stream, unsigned flags) {
  return queued(call, call.original(event, stream, flags), stream,
                [&](Order::Stream& own) { state.order.record(event, own); });
}

Status event_destroy(const Call& call, Handle event) {
  locked([&] { state.order.forget_event(event); });
  return call.original(event);
}

Status stream_wait(const Call& call, Handle stream, Handle event, unsigned flags) {
  return queued(call, call.original(stream, event, flags), stream, [&](Order::Stream& own) {
    if (!state.order.wait(own, event)) note_open_ended_work();
  });
}

Status stream_wait_for_value(const Call& call, Handle stream, Opaque a, Opaque b, Opaque c) {
  return queued(call, call.original(stream, a, b, c), stream, [](Order::Stream& own) {
    state.order.wait(own, nullptr);
    note_open_ended_work();
  });
}

Status host_function(const Call& call, Handle stream, Opaque function, Opaque data, Opaque flags) {
  return queued(call, call.original(stream, function, data, flags), stream, [](Order::Stream& own) {
    state.order.finished(own);
    note_open_ended_work();
  });
}

Status stream_done(const Call& call, Handle stream) {
  return ordered(call, call.original(stream),
                 [&](int device) { state.order.finished(stream_of(device, call.stream(stream))); });
}

Status event_done(const Call& call, Handle event) {
  return ordered(call, call.original(event), [&](int) { state.order.finished_event(event); });
}

Status device_done(const Call& call, Handle argument) {
  return ordered(call, call.original(argument), [&](int device) { state.order.finished_device(device); });
}

// Freeing waits for the device, but freeing nothing is only the usual way to get a context.
Status free_memory(const Call& call, Handle memory) {
  return memory ? device_done(call, memory) : call.original(memory);
}

Status events_done(const Call& call, float* milliseconds, Handle start, Handle end) {
  const Status status = call.original(milliseconds, start, end);
  if (status) return status;
  const StateLock lock;
  state.order.finished_event(start);
  state.order.finished_event(end);
  return status;
}

Status orders_all_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d) {
  const Status status = call.original(a, b, c, d);
  if (!status) order_all_work();
  return status;
}

Status between_all_work(const Perform& perform) {
  order_all_work();
  const Status status = perform();
  order_all_work();
  return status;
}

Status note_copy(const Call& call, Status status, Handle stream, bool is_done) {
  return ordered(call, status, [&](int device) {
    if (is_done) state.order.finished(stream_of(device, stream));
  });
}

}  // namespace tensorsan
