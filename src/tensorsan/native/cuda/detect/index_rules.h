// Which indices torch's operators accept. Plain arithmetic.
#pragma once

#include <vector>

#include "cuda/driver/core.h"

namespace tensorsan {

struct IndexLimits {
  const Operand* indices;
  int dim;                     // Of the first operand, or -1 if that is flattened.
  int64_t low, high, ignored;  // All three are legal.
};

// Whether the operator indexes its first operand, and that lies on a device.
bool indexes_on_device(const DeviceCall& call);
// For such an operator. It leaves out the indices that torch does not read, or refuses on the host.
std::vector<IndexLimits> index_limits(const DeviceCall& call);

}  // namespace tensorsan
