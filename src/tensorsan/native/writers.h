/* Tells whether anyone but a foreign call can have changed the storage of one of its arguments while it ran. */
#pragma once

#include "arguments.h"

typedef enum {
  WRITERS_NONE,
  WRITERS_POSSIBLE, /* Unseen code has the means: a thread with an array over it, or another process. */
  WRITERS_SEEN,     /* Another thread's call or a collective was given it to write. */
} Writers;

/* The calling thread is about to write to the block. Call it after the block is in its call's list. */
void writers_note(const Block *block);
/* At a foreign call's start: looks for writes that are already under way. */
void writers_look(const Thread *thread, Arguments *arguments);
Writers writers_of(const Argument *argument);
