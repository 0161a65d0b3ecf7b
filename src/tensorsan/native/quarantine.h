/* Decides which freed blocks are worth protecting, which costs two system calls and a trip through cold memory. */
#pragma once

#include "arena.h"
#include "sites.h"

/* The program's allocations are the measure of its work, and pay for protection. */
void quarantine_note_allocation(size_t size);
/* For a block whose address got out. `was_moved` means that its tensor lives on in other memory. */
bool quarantine_wants(const Block *block, bool was_moved);

/* Tells places apart cheaply and, unlike their addresses, alike in every run. */
static inline uint64_t site_number(const Site *site) {
  return site ? mix(mix(0, (uint64_t)site->line << 32 | (uint32_t)site->instruction), (uint64_t)site->end_column) : 0;
}
