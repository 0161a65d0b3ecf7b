/* Tells whether anyone but a foreign call can have changed the storage of one of its operands while it ran. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"

typedef enum {
  WRITERS_NONE,
  WRITERS_POSSIBLE, /* Unseen code has the means: a thread with an array over it, or another process. */
  WRITERS_SEEN,     /* Another thread's call or a collective was given it to write. */
} Writers;

/* At the start of any call: tells the foreign calls of other threads what it is about to write. */
void writers_announce(const Thread *thread, const Call *call);
/* At the start of a foreign call: looks for writes that are already under way. */
void writers_look(const Thread *thread, const Call *call);
Writers writers_of(const Operand *operand);
