/* A mapped storage has no canary, but the rest of its last page usually holds zeros that nobody uses. If a call changes
 * them, that is no proof, since they may be someone else's: it is a reason to repeat the call. */
#pragma once

#include "arguments.h"

/* Before a call: a bit for each argument outside the arena that has such a margin. */
uint64_t margins_find(const Arguments *arguments);
/* After it: whether one of those is no longer zero. */
bool margins_are_written(const Arguments *arguments, uint64_t found);
