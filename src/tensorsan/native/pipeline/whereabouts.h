/* Where a thread is, kept for evidence that a device brings later. */
#pragma once

#include "call/device_api.h"

/* `thread` is the one that the calling thread works for, or NULL for itself. The result is for free(), or is NULL. */
Whereabouts *whereabouts_now(void *thread);
/* Records an event of base/schema.h as if it had happened there. */
void whereabouts_log(const Whereabouts *then, const Schema *schema, void *event);
