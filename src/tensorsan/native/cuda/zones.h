// Finds writes outside the blocks that foreign work was given: in red zones, in freed blocks, in bystanders and in
// unused memory.
// Needs the state lock.
#pragma once

#include "launch.h"

namespace tensorsan {

class Zones {
 public:
  // The device was idle when `state.clock` read `idle_at`, or is busy if that is 0. What changed hands later is left
  // alone.
  Zones(int device, uint64_t idle_at) : device_(device), idle_at_(idle_at) {}

  void add_argument(const BlockPtr& block);
  // The blocks near the arguments, and those whose address got out last.
  void add_surroundings();

  void prepare(Batch& batch);
  // Reports damage that was there before. It is the running call's if that began at `called_at` with whole zones.
  void take_baseline(const Batch& batch, uint64_t called_at);
  void search(Batch& batch);
  // `alone` says that no other thread has worked meanwhile. Returns whether it found damage.
  bool report_damage(const Batch& batch, const Launch* launch, bool alone);

 private:
  struct Patch {
    enum Kind { kZone, kFreed, kBystander, kGap };
    Kind kind;
    BlockPtr block;
    Range range;
    size_t job = 0;
    kernels::Word digest = 0;
    bool is_painted_now = false;

    // It is not ours to paint.
    bool is_hashed() const { return kind == kBystander || kind == kGap; }
    kernels::Word pattern() const;
    void forget_paint() const;
  };

  void add(const BlockPtr& block, bool is_argument);
  void add_gaps_around(const BlockPtr& argument);
  void drop_released();
  void report_unseen(const Patch& patch, Range damage, bool is_of_call) const;
  const Block* nearest_argument(Range damage, size_t& distance) const;

  int device_;
  uint64_t idle_at_, prepared_at_ = 0;
  std::vector<BlockPtr> arguments_, blocks_;
  std::vector<Patch> patches_;
};

// As a float it is huge and finite. It differs between blocks and sides, so that a copy of it shows its source.
kernels::Word zone_pattern(uint8_t tag, bool is_after);

// Damage that shows later is then this launch's, and not that of the launch that finds it.
void note_suspect(const Launch& launch);
// Keeps a block under watch for the next launches, which may reach it through memory that we cannot read.
void note_exposed(const BlockPtr& block);
// The tensor that would lie at that address if there were no red zones.
const Block* neighbour_without_zones(const Block& block, Range damage);

}  // namespace tensorsan
