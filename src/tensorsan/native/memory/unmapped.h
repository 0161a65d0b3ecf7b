/* Remembers the last mappings that the program has given up, so that a stale access can name the line that did it.
 * The fault handler may use it. */
#pragma once

#include "memory/allocation.h"

/* If it `holds`, the addresses stay reserved for a while. Otherwise the next mapping may take them, and hide the fault.
 */
void unmapped_note(Span span, UnmappingRecord how, bool holds);
/* The latest that had the address. Its `is_set` is false if there is none. */
UnmappingRecord unmapped_find(const char *address);
/* Whether the address only seems to be mapped, because it is reserved. */
bool unmapped_is_held(const char *address);
void unmapped_release(const char *address);
