/* For a subscriber, torch boxes each operator's arguments and results. This spares it that where it is not wanted. */
#pragma once

#include "context/threads.h"

/* Call it once the observer has subscribed. False if torch's structure is not as expected: it then boxes everything. */
bool subscribers_install(void);
/* Whether the observer, and no other subscriber, would hear of an operator on this thread. */
bool subscribers_are_only_ours(void);
/* The observer knows of the operator that is about to start, so torch need not tell it. */
void subscribers_skip_next(Thread *thread, bool skips);
/* From the start of an operator: no subscriber is to get its results. */
void subscribers_forgo_outputs(const void *record);
