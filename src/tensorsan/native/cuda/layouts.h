// strides-ignored, answered by running a kernel on rearranged copies. It is asked only on suspicion, and only of the
// first launches of a kind. Needs the state lock.
#pragma once

#include "scope.h"

namespace tensorsan {

// Before the launch: does it take a view for dense?
void test_layouts(const Launch& launch, const Scope& scope);

}  // namespace tensorsan
