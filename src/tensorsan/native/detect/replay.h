/* Starts the sandbox of a replay, for a detector or for Python. */
#pragma once

#include "os/sandbox.h"

/* As `sandbox_fork`, but the child may allocate and run operators, and an error ends it. Not for a signal handler. */
bool replay_fork(Sandbox *sandbox, const Span *keep, size_t keep_count);
