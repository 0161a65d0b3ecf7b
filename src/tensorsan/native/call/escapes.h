/* Records that an address has got out. Foreign code may keep it, and use it in a later call that does not name it. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

#define RECENT_ESCAPES 8

void escape_record(Thread *thread, Block *block, Escape how, Place place);
/* One of the last blocks whose address got out on this thread. It may be empty, or have been freed. */
BlockRef escape_recent(const Thread *thread, int index);

/* Asking for the address of a tensor that does not fit its storage is legal. It may explain a fault in the next call.
 */
void escape_record_misfit(Thread *thread, const View *view);
/* That tensor, during that call. Otherwise NULL. */
const View *escape_misfit(const Thread *thread);
