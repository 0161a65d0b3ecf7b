// Which work is sure to come before which, as vector clocks. Knows nothing of CUDA but its rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

namespace tensorsan {

class Order {
 public:
  // For each stream, how much of its work is sure to be done.
  using Clock = std::vector<uint64_t>;

  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  struct Stream {
    size_t id;
    int device;
    const void* handle;
    Kind kind;
    Clock clock;
  };

  // A place in a stream's work.
  struct Moment {
    const Stream* stream;
    uint64_t time;
  };

  Stream* find(const void* handle);
  Stream& add(int device, const void* handle, Kind kind);
  // The handle may come back as another stream.
  void forget(const void* handle) { by_handle_.erase(handle); }
  bool has_several_streams() const { return streams_.size() > 1; }

  Moment submit(Stream& stream);
  void record(const void* event, Stream& stream);
  void forget_event(const void* event) { events_.erase(event); }
  void wait(Stream& stream, const void* event);

  // The host has seen that the work is done.
  void finished(Stream& stream);
  void finished_event(const void* event);
  void finished_device(int device);
  void finished_everything();

  // Whether the moment has passed before any work that is given to the stream from now on.
  bool precedes(Moment moment, Stream& stream);

 private:
  void follow_legacy_rules(Stream& stream);

  std::deque<Stream> streams_;
  std::unordered_map<const void*, Stream*> by_handle_;
  std::unordered_map<const void*, Clock> events_;
  Clock host_;
};

}  // namespace tensorsan
