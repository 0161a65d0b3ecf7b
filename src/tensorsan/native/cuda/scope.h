// The views that one foreign call is handed, and the checks of what it did to the memory around them.
#pragma once

#include "launch.h"
#include "scratch.h"
#include "zones.h"

namespace tensorsan {

// Device work of this thread. Another thread's, during a check, could explain a change.
void note_activity();
// The same for a foreign call or launch, with which a worker acts for the call that started it.
void note_foreign_activity();
// Work that no check follows could explain a change to its own thread as well.
void note_unchecked_activity();

// Tells whether a thread had the devices to itself since this was made.
class Solitude {
 public:
  Solitude();
  bool holds() const;

 private:
  uint64_t others_;
  bool alone_at_start_;
};

// Notes that the view's address has got out. Needs the state lock.
void expose(const BlockPtr& block, const View& view, Place place);

struct Handed {
  BlockPtr block;
  View view;
  int position = -1;
  const char* name = nullptr;
  bool read_only = false;  // By its operator's schema.
  bool is_address = false;
};

// A foreign call, or a launch that is outside every call that we see.
class Scope {
 public:
  static std::shared_ptr<Scope> open(const void* key, const DeviceCall* call);
  void close();
  // A worker may still be using it after it is closed.
  std::shared_ptr<Scope> share() const { return self_; }
  Scope(const Scope&) = delete;

  // A worker is taken to work for the newest call of any thread. Needs the state lock.
  static Scope* innermost_call();
  static void* responsible_thread();
  static Place responsible_place();
  // This thread's innermost, or null.
  static Scope* own();
  static bool is_open(const void* key);
  // Whatever an operator writes inside a call is not the call's own stray write. Needs the state lock.
  static void allow_write(const Block* block, const View& view);

  // Finds the view that an address stands for, if that is known, and adds it. Needs the state lock.
  std::optional<View> add_address(const BlockPtr& block, Address address);
  void add_unknown(const BlockPtr& block);
  // Takes the baseline of what was added since the last time, with `idle_at` as for `Zones`. Needs the turn.
  void watch(int device, uint64_t idle_at);
  void note_launch(const Launch& launch) { last_launch_ = launch; }
  void start();
  void finish();

  const void* key() const { return key_; }
  uint64_t called_at() const { return key_ ? started_at_ : 0; }
  bool has_blocks() const { return !handed_.empty() || !unknown_.empty() || !nearby_.empty(); }
  bool is_idle() const { return watched_.empty() && !last_launch_; }
  bool is_generated() const { return is_generated_; }
  const std::vector<int64_t>& numbers() const { return numbers_; }
  const std::vector<Handed>& handed() const { return handed_; }
  // Whether this call, or one around it, was given the view as a tensor. An address alone has no extent.
  bool declares(const View& view) const;
  bool takes_tensors() const;

 private:
  struct Window {
    size_t handed;
    Range range;
    Scratch copy;
  };
  struct Frozen {
    size_t handed;
    kernels::Word digest;
  };

  Scope(const void* key, const DeviceCall* call);
  void add(Handed handed);
  bool has_neighbours(const Handed& handed) const;
  bool may_reach_unseen(const Handed& handed, Range damage) const;
  void copy_surroundings(size_t handed, Batch& batch);
  void check_device(int device, bool is_idle);
  void check_windows(int device);
  void report_stray_write(const Handed& handed, Range damage);
  void check_frozen(int device);
  const Launch* last_launch() const { return last_launch_ ? &*last_launch_ : nullptr; }

  std::shared_ptr<Scope> self_;  // While it is open.
  const void* key_;
  Scope* outer_;
  void* thread_;
  Place place_;
  bool is_generated_ = false, is_incomplete_ = false;
  uint64_t since_, started_at_;  // When the thread's last call ended, and when this one began.
  std::vector<int64_t> numbers_;
  Solitude solitude_;

  std::vector<Handed> handed_;
  std::vector<BlockPtr> unknown_;  // Of which any part may have been meant.
  std::vector<BlockPtr> nearby_;   // Whose addresses were taken just before.
  std::vector<std::pair<const Block*, View>> allowed_;
  std::map<int, size_t> watched_;  // For each device, how much of `handed_`.
  std::map<int, Zones> zones_;
  std::vector<Window> windows_;
  std::vector<Frozen> frozen_;
  std::optional<Launch> last_launch_;
};

}  // namespace tensorsan
