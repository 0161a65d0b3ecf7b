/* Makes a foreign call a second time. Only for a sandbox that was forked while the call was open. */
#pragma once

#include "context/threads.h"

/* `ready` runs just before it. Does nothing if the call's arguments cannot be found. */
void call_again(Thread *thread, const Call *call, void (*ready)(void));
