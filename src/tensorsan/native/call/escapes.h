/* Records that an address has escaped. Foreign code may keep it, and use it in a later call that is not given it. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

#define RECENT_ESCAPES 8

void escape_record(Thread *thread, Block *block, Escape how, Place place);
/* One of the last blocks whose address escaped on this thread. It may be empty, or have been freed. */
BlockRef escape_recent(const Thread *thread, int index);

/* It is legal to take the address of a tensor that does not fit its storage, but that may explain a fault in the
 * next call. */
void escape_record_misfit(Thread *thread, const View *view);
/* That tensor, during that call. Otherwise NULL. */
const View *escape_misfit(const Thread *thread);
