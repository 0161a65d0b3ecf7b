// Kernels can order streams through flags in memory, and no call shows that. Needs the state lock.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

// Finds the flags that a kernel may have set or waited for. Call it before the launch's accesses are checked.
void note_signals(const Launch& launch, Order::Stream& stream);

// Whether a flag could order the two, so that a conflict between them is only a suspicion.
bool may_be_signalled(Order::Moment earlier, const Order::Stream& later);

}  // namespace tensorsan
