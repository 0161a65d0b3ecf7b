/* Decides which freed blocks are worth protecting, which costs two system calls and a trip through cold memory. */
#pragma once

#include "arena.h"

/* For a block whose address got out. `was_moved` means that its tensor lives on in other memory. */
bool quarantine_wants(const Block *block, bool was_moved);
