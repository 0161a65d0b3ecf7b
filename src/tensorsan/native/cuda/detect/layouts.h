// strides-ignored, as a note: a kernel gets a view's address, but no numbers that describe its layout.
// Only running it on changed data could prove the fault, and that is left to tensorsan.check. Needs the state lock.
#pragma once

#include "cuda/memory/foreign_call.h"

namespace tensorsan {

// Before the launch.
void check_layouts(const Launch& launch, const ForeignCall& call);

}  // namespace tensorsan
