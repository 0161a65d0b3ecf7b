// The hooks of the functions that order work as a side effect, or across whole contexts. They are taken to order more
// than they may, which can hide a race but cannot invent one.
#pragma once

#include "hook.h"

namespace tensorsan {

// Takes all work so far to have finished.
void order_all_work();
// The same before and after `perform`.
Status between_all_work(const std::function<Status()>& perform);

Status orders_all_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d);
// For cudaEventElapsedTime, which succeeds only once both events have happened.
Status events_done(const Call& call, float* milliseconds, Handle start, Handle end);

}  // namespace tensorsan
