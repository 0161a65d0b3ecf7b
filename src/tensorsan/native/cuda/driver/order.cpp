#include "cuda/driver/order.h"

#include <algorithm>

namespace tensorsan {
namespace {

void join(Order::Clock& clock, const Order::Clock& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

bool has_seen(const Order::Clock& clock, Order::Moment moment) {
  return moment.stream->id < clock.size() && clock[moment.stream->id] >= moment.time;
}

}  // namespace

Order::Stream* Order::find(const void* key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

Order::Stream& Order::add(int device, const void* key, Kind kind) {
  auto& vacant = vacant_[{device, kind}];
  if (vacant.size() <= kVacantKept) {
    streams_.push_back({streams_.size(), device, nullptr, kind, Clock(streams_.size() + 1)});
    return *(by_key_[key] = &streams_.back());
  }
  Stream* const oldest = vacant.front();
  vacant.pop_front();
  return *(by_key_[key] = oldest);
}

// The legacy default stream and the blocking streams of its device wait for each other.
void Order::follow_legacy_rules(Stream& stream) {
  if (stream.kind == Kind::kNonBlocking) return;
  const Kind awaited = stream.kind == Kind::kLegacy ? Kind::kBlocking : Kind::kLegacy;
  for (const Stream& other : streams_)
    if (other.device == stream.device && other.kind == awaited) join(stream.clock, other.clock);
}

Order::Moment Order::submit(Stream& stream) {
  follow_legacy_rules(stream);
  return {&stream, ++stream.clock[stream.id]};
}

void Order::record(const void* event, Stream& stream) {
  follow_legacy_rules(stream);
  events_[event] = stream.clock;
}

bool Order::wait(Stream& stream, const void* event) {
  if (const auto found = events_.find(event); found != events_.end()) {
    join(stream.clock, found->second);
    return true;
  }
  // It was recorded where we could not see it, so it may stand for any earlier work.
  for (const Stream& other : streams_) join(stream.clock, other.clock);
  return false;
}

void Order::finished(Stream& stream) {
  follow_legacy_rules(stream);
  join(host_, stream.clock);
}

void Order::finished_event(const void* event) {
  if (const auto found = events_.find(event); found != events_.end())
    join(host_, found->second);
  else
    finished_everything();
}

void Order::finished_everything() {
  for (const Stream& stream : streams_) join(host_, stream.clock);
}

void Order::finished_device(int device) {
  for (const Stream& stream : streams_)
    if (stream.device == device) join(host_, stream.clock);
}

void Order::signal(const Stream& stream) { join(signalled_, stream.clock); }

void Order::signal_everything() {
  for (const Stream& stream : streams_) signal(stream);
}

bool Order::is_signalled(Moment moment) const { return has_seen(signalled_, moment); }

bool Order::precedes(Moment moment, Stream& stream) {
  if (moment.stream == &stream || has_seen(host_, moment)) return true;
  follow_legacy_rules(stream);
  return has_seen(stream.clock, moment);
}

bool Order::precedes_any(Moment moment, const std::vector<Stream*>& recorded) {
  return std::any_of(recorded.begin(), recorded.end(), [&](Stream* stream) { return precedes(moment, *stream); });
}

}  // namespace tensorsan
