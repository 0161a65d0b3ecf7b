#include "cuda/intercept/hook.h"

#include "cuda/driver/libraries.h"

namespace tensorsan {

std::vector<Hook*>& all_hooks() { return immortal<std::vector<Hook*>>(); }

// The runtime gives a thread its context only when it first needs one.
int Call::device() const {
  int device = current_device();
  return device < 0 && hook.in_runtime && runtime.cudaGetDevice(&device) ? -1 : device;
}

Launch Call::launch(Launch::Kind kind, Handle given) const {
  Launch launch = {kind, hook.name, device(), stream(given), caller_beyond_runtime(caller)};
  launch.through_runtime = hook.in_runtime;
  return launch;
}

}  // namespace tensorsan
