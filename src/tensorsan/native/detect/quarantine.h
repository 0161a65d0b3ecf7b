/* Decides which freed blocks are worth protecting, which costs two system calls and a trip through cold memory. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

/* The program's allocations are the measure of its work, and pay for protection. */
void quarantine_note_allocation(size_t size);
/* For a block whose address has escaped, and that is being freed. The call may be NULL. */
bool quarantine_wants(const Block *block, const Call *freeing);
