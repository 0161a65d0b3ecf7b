#include "benchmarks.h"

#include <set>

namespace tensorsan {
namespace {

struct WarmedUp : std::set<std::pair<Handle, const char*>> {};

}  // namespace

void note_benchmark(int change) {
  const StateLock lock;
  if (!(state.benchmarks += change)) immortal<WarmedUp>().clear();
}

bool is_timed(const Launch& launch) {
  const StateLock lock;
  return state.benchmarks && !immortal<WarmedUp>().emplace(launch.function, launch.name).second;
}

}  // namespace tensorsan
