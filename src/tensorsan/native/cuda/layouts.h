// strides-ignored, as a note: a kernel gets a view's address, but no numbers that describe its layout.
// Only running it on changed data could prove the fault, and that is left to tensorsan.check. Needs the state lock.
#pragma once

#include "scope.h"

namespace tensorsan {

// Before the launch.
void check_layouts(const Launch& launch, const Scope& scope);

}  // namespace tensorsan
