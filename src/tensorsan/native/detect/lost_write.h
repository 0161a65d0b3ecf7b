/* lost-write: follows the copies that look like views, such as `x[mask]`, from their making to their end. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

/* A NumPy function, which is no operator, has written to the block. */
void lost_write_note_array_write(Thread *thread, Block *block, const char *function);
/* A compiled graph has returned the block in place of a copy that `maker` would have made. */
void lost_write_note_generated_copy(Block *block, const Site *maker);
