/* lost-write: follows the copies that look like views, such as `x[mask]`, from their making to their end. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

/* A NumPy function, which is no operator, has written to the block. */
void lost_write_note_array_write(Thread *thread, Block *block, const char *function);
