// Calls the detectors around a call into foreign code.
#pragma once

#include "cuda/memory/foreign_call.h"

namespace tensorsan {

// As in DeviceBackend.
bool foreign_start(const void* key, const DeviceCall* inputs);
void foreign_prepare();
bool foreign_is_watched();
void foreign_end(const void* key, const DeviceOutcome* outcome);

// Takes the baselines of the operands that were added since the last time, with `idle_at` as for `Redzones`.
// Needs the turn.
void take_baselines(ForeignCall& call, int device, uint64_t idle_at);
// Waits for the call's work, and compares.
void check_call(ForeignCall& call);

}  // namespace tensorsan
