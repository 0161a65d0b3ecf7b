#include "report.h"

#include "scope.h"

namespace tensorsan {

Fields& Fields::text(const char* key, const char* value) {
  core->json_text(key, value);
  return *this;
}
Fields& Fields::number(const char* key, int64_t value) {
  core->json_number(key, value);
  return *this;
}
Fields& Fields::site(const char* key, const Site* value) {
  core->event_site(key, value);
  return *this;
}
Fields& Fields::view(const char* key, const View& value) {
  core->event_view(key, &value);
  return *this;
}

Fields& Fields::range(const char* key, Range value) {
  const int64_t limits[] = {static_cast<int64_t>(value.start), static_cast<int64_t>(value.end)};
  core->json_numbers(key, limits, 2);
  return *this;
}

// In the form of the core's blocks, with the device added.
Fields& Fields::block(const char* key, const Block* value) {
  if (!value) return *this;
  core->json_open(key, '{');
  number("device", value->device).number("data", value->data.start).number("size", value->data.bytes());
  if (value->live()) number("live", 1);
  if (const View& whole = value->whole; whole.dtype) {
    text("dtype", whole.dtype->name).number("itemsize", whole.dtype->itemsize);
    core->json_numbers("shape", whole.sizes, whole.ndim);
  }
  site("made", value->made.site).text("made_by", value->made.by);
  site("exposed", value->exposed.site).text("exposed_by", value->exposed.by);
  site("freed", value->freed.site).text("freed_by", value->freed.by);
  core->json_close('}');
  return *this;
}

Fields& Fields::stream(const char* key, const Order::Stream& value) { return number(key, address_of(value.handle)); }

Fields& Fields::use(const char* key, const Access& value) {
  core->json_open(key, '{');
  site("site", value.place.site).text("by", value.place.by).text("kernel", value.kernel);
  stream("stream", *value.moment.stream).number("writes", value.writes);
  core->json_close('}');
  return *this;
}

Fields& Fields::launch(const Launch* value) {
  if (!value) return *this;
  core->json_open("launch", '{');
  text("name", value->name).number("device", value->device).number("stream", address_of(value->stream));
  if (value->kind == Launch::kKernel) {
    const int64_t shape[] = {value->grid.x,  value->grid.y,  value->grid.z,
                             value->block.x, value->block.y, value->block.z};
    core->json_numbers("grid", shape, 3);
    core->json_numbers("block", shape + 3, 3);
    number("shared_bytes", value->shared_bytes);
  }
  core->event_code("caller", value->caller);
  core->json_close('}');
  return *this;
}

void report(Severity severity, const char* type, const Site* culprit, const std::function<void(Fields&)>& describe) {
  const StateLock lock;
  void* const thread = Scope::responsible_thread();
  if (core->event_begin(thread, type, culprit)) {
    Fields fields;
    describe(fields);
    core->event_end();
  }
  // A stop waits for the GIL, to flush the program's output, and never returns to the callers that hold the lock.
  std::optional<Unlocked> unlocked;
  if (severity == Severity::kError && core->stops_at_error()) unlocked.emplace();
  core->verdict(thread, severity == Severity::kError);
}

}  // namespace tensorsan
