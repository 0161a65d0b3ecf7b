// For tensorsan.check alone: runs a kernel on copies whose margins are changed, to see whether it touches them.
// Nothing proves that a kernel stays within its copies, so a program's own launches are never rehearsed.
// Needs the state lock and an idle device.
#pragma once

#include "launch.h"

namespace tensorsan {

// Before the launch. False if it has reported an overrun.
bool passes_rehearsal(const Launch& launch);

}  // namespace tensorsan
