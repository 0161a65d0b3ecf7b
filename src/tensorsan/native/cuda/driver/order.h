// Which work is sure to come before which, as vector clocks. Knows nothing of CUDA but its rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

namespace tensorsan {

class Order {
 public:
  // For each stream, how much of its work is sure to be done.
  using Clock = std::vector<uint64_t>;

  static constexpr size_t kVacantKept = 32;

  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  struct Stream {
    size_t id;
    int device;
    void* handle;
    Kind kind;
    Clock clock;
  };

  // A place in a stream's work.
  struct Moment {
    const Stream* stream;
    uint64_t time;
  };

  Stream* find(const void* key);
  Stream& add(int device, const void* key, Kind kind);
  // The key may come back as another stream.
  void forget(const void* key) { by_key_.erase(key); }
  // For a forgotten stream that has no work left. Once many places are vacant, a new stream continues the oldest of its
  // kind. That orders too much, never too little.
  void vacate(Stream& stream) { vacant_[{stream.device, stream.kind}].push_back(&stream); }
  bool has_several_streams() const { return streams_.size() > 1; }

  Moment submit(Stream& stream);
  void record(const void* event, Stream& stream);
  void forget_event(const void* event) { events_.erase(event); }
  // Returns whether the event is known.
  bool wait(Stream& stream, const void* event);

  // The host has seen that the work is done.
  void finished(Stream& stream);
  void finished_event(const void* event);
  void finished_device(int device);
  void finished_everything();

  // A flag in memory may have told anyone that the work is done. That is no proof of order, and `precedes` ignores it.
  void signal(const Stream& stream);
  void signal_everything();
  bool is_signalled(Moment moment) const;

  // Whether the moment has passed before any work that is given to the stream from now on.
  bool precedes(Moment moment, Stream& stream);
  // Whether a block that is freed now is held back until the moment has passed, because record_stream named these.
  bool precedes_any(Moment moment, const std::vector<Stream*>& recorded);

 private:
  void follow_legacy_rules(Stream& stream);

  std::deque<Stream> streams_;
  std::unordered_map<const void*, Stream*> by_key_;
  std::map<std::pair<int, Kind>, std::deque<Stream*>> vacant_;
  std::unordered_map<const void*, Clock> events_;
  Clock host_, signalled_;
};

}  // namespace tensorsan
