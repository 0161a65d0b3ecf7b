// Small overruns, for tensorsan.check alone: replays a kernel with changed margins, to see whether it touches them.
// Nothing proves that a kernel stays within its copies, so a program's own launches are never replayed.
// Needs the state lock and an idle device.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

// Before the launch. False if it has reported an overrun.
bool check_margins(const Launch& launch);

}  // namespace tensorsan
