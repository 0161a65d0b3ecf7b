// Finds writes outside the blocks that foreign work was given: in redzones, in freed blocks, in bystanders and in
// unused memory.
// Needs the state lock.
#pragma once

#include "cuda/memory/launch.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {

class Redzones {
 public:
  // The device was idle when `state.clock` read `idle_at`, or is busy if that is 0. What was made or freed later is
  // left alone.
  Redzones(int device, uint64_t idle_at) : device_(device), idle_at_(idle_at) {}

  void add_argument(const BlockPtr& block);
  // The blocks near the arguments, and those that escaped last.
  void add_surroundings();

  void prepare(Batch& batch);
  // Reports damage that was there before. It is the running call's if that began at `called_at` with whole redzones.
  void take_baseline(const Batch& batch, uint64_t called_at);
  void search(Batch& batch);
  // `is_exclusive` says that no other thread has worked meanwhile. Returns whether it found damage.
  bool report_damage(const Batch& batch, const Launch* launch, bool is_exclusive);

 private:
  struct Patch {
    enum Kind { kRedzone, kFreed, kBystander, kGap };
    Kind kind;
    BlockPtr block;
    Range range;
    size_t job = 0;
    kernels::Word digest = 0;
    bool is_painted_now = false;

    // It is not ours to paint.
    bool is_hashed() const { return kind == kBystander || kind == kGap; }
    kernels::Word pattern() const;
    size_t search(Batch& batch) const;
    bool is_painted() const;
    void forget_paint() const;
  };

  void add(const BlockPtr& block, bool is_argument);
  void add_gaps_around(const BlockPtr& argument);
  void drop_released();
  static void report_unseen(const Patch& patch, Range damage, bool is_of_call);
  const Block* nearest_argument(Range damage, size_t& distance) const;

  int device_;
  uint64_t idle_at_, prepared_at_ = 0;
  std::vector<BlockPtr> arguments_, blocks_;
  std::vector<Patch> patches_;
};

// As a float it is huge and finite. It differs between blocks and sides, so that a copy of it shows its source.
kernels::Word redzone_pattern(uint8_t tag, bool is_after);

// Whether that redzone of the block holds this word now.
bool is_painted_with(const Block& block, bool is_after, uint32_t word);

// The launch could not be waited for. So damage that shows later is its own, and not that of the launch that finds it.
void note_suspect(const Launch& launch);

}  // namespace tensorsan
