#include "cuda/memory/scratch.h"

#include <algorithm>
#include <utility>

#include "cuda/driver/state.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {
namespace {

constexpr size_t kSmallestScratch = 64 * KIB;

struct Spare : std::multimap<std::pair<int, size_t>, Address> {};

}  // namespace

Scratch::Scratch(int device, size_t bytes) : device_(device), bytes_(kSmallestScratch) {
  while (bytes_ < bytes) bytes_ += std::min(bytes_, 4 * MIB);
  auto& spare = immortal<Spare>();
  if (const auto found = spare.find({device, bytes_}); found != spare.end()) {
    start_ = found->second;
    spare.erase(found);
    return;
  }
  const OnDevice context(device);
  const Unlocked unlocked;
  if (driver.cuMemAlloc_v2(&start_, bytes_)) start_ = 0;
}

Scratch::Scratch(Scratch&& other) noexcept
    : device_(other.device_), bytes_(other.bytes_), start_(std::exchange(other.start_, 0)) {}

Scratch::~Scratch() {
  if (const StateLock lock; start_) immortal<Spare>().emplace(std::pair(device_, bytes_), start_);
}

void trim_scratch() {
  for (const auto& [kind, start] : std::exchange(immortal<Spare>(), {})) {
    if (!is_idle_now(kind.first)) {
      immortal<Spare>().emplace(kind, start);
      continue;
    }
    const OnDevice context(kind.first);
    const Unlocked unlocked;
    driver.cuMemFree_v2(start);
  }
}

}  // namespace tensorsan
