// The hooks of the functions that make and destroy streams, and that order their work. Other hooks use these two.
#pragma once

#include "cuda/intercept/hook.h"

namespace tensorsan {

// For work that orders other work as a side effect. All work before and after `perform` is taken to have finished,
// which can hide a race but cannot invent one.
Status between_all_work(const Perform& perform);

// After a copy. `is_done` says that the call returns only when its stream has finished. Returns `status`.
Status note_copy(const Call& call, Status status, Handle stream, bool is_done);

}  // namespace tensorsan
