#include "cuda/intercept/hook.h"

#include "cuda/driver/libraries.h"

namespace tensorsan {

// The runtime gives a thread its context only when it first needs one.
int Call::device() const {
  int device = current_device();
  return device < 0 && original.in_runtime && runtime.cudaGetDevice(&device) ? -1 : device;
}

Launch Call::launch(Launch::Kind kind, Handle given) const {
  Launch launch = {kind, original.name, device(), stream(given), caller_beyond_runtime(caller)};
  launch.through_runtime = original.in_runtime;
  return launch;
}

}  // namespace tensorsan
