#include "cuda/log/report.h"

#include "cuda/memory/foreign_call.h"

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
  const Allocation& a = value->allocation;
  if (a.dtype) {
    text("dtype", a.dtype->name).number("itemsize", a.dtype->itemsize);
    core->json_numbers("shape", a.shape, a.ndim);
  }
  site("made", a.made.site).text("made_by", a.made.call);
  site("exposed", a.escaped.site).text("exposed_by", a.escaped.call);
  site("freed", a.freed.site).text("freed_by", a.freed.call);
  core->json_close('}');
  return *this;
}

Fields& Fields::stream(const char* key, const Order::Stream& value) { return number(key, address_of(value.handle)); }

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

void describe_argument(Fields& fields, const BlockOperand& operand, bool is_declared) {
  core->json_open("argument", '{');
  fields.number("position", operand.position)
      .number("declared", is_declared)
      .text("route", operand.is_address() ? "address" : "tensor")
      .view("view", operand.view);
  core->json_close('}');
  fields.block("block", operand.owner.get()).number("device", operand.owner->device);
}

void report(Severity severity, const char* type, const Site* culprit, const std::function<void(Fields&)>& describe) {
  const StateLock lock;
  void* const thread = responsible_thread();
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
