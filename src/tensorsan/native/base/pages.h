/* The system's memory calls, behind the three ways in which a block can be guarded. */
#pragma once

#include "base/base.h"

typedef enum {
  GUARD_UNMAPPED, /* It can be as wide as we like, but each block then takes a mapping of its own. */
  GUARD_MARKER,   /* MADV_GUARD_INSTALL (Linux 6.13): narrow, with no limit on their number. */
  GUARD_NONE,     /* Redzones only. */
  GUARD_KINDS,
} GuardKind;

extern size_t page_size;

static inline char *page_start(const void *address) { return (char *)((uintptr_t)address & ~(page_size - 1)); }

void pages_init(void);
bool pages_have_markers(void);
size_t pages_mapping_limit(void);
/* Slow. */
size_t pages_count_mappings(void);
/* The lower of the limits on address space and on data, and how much of it is left. SIZE_MAX if there is none. */
size_t pages_byte_limit(void);
size_t pages_bytes_left(void);

/* Maps zeroed memory exactly at `start`. Never replaces another mapping. */
bool pages_map(char *start, size_t bytes);
/* The end of the addresses that the process can use. */
uintptr_t pages_top(void);
/* A hint for mmap that keeps a mapping of our own out of the range that the program has just unmapped, where it would
 * hide a stale address's fault and take its writes. */
void *pages_own_address(size_t bytes);
/* Zeroed memory for the core's own tables, or NULL. Only the parts that are touched cost anything. */
void *pages_table(size_t bytes);

/* Closing gives the memory back and makes access fault. Opening gives zeroed pages. */
bool pages_open(GuardKind guard, char *start, size_t bytes);
/* False if they could only be zeroed. */
bool pages_close(GuardKind guard, char *start, size_t bytes);

/* Makes access fault but keeps the memory, where the guard allows it. */
void pages_protect(GuardKind guard, char *start, size_t bytes);
bool pages_unprotect(GuardKind guard, char *start, size_t bytes);

/* Lets reads through a closed range, which then holds zeros, and closes it again. */
bool pages_open_for_reading(GuardKind guard, char *start, size_t bytes);
void pages_close_for_reading(GuardKind guard, char *start, size_t bytes);

void pages_zero(char *start, size_t bytes);
/* Copies to memory that is zero, or with no `source` makes memory zero. Neither touches a page that stays zero. */
void pages_copy_sparsely(char *start, const char *source, size_t bytes);
bool pages_are_mapped(const char *start, size_t bytes);
/* Whether another process may be able to write there. Slow. */
bool pages_are_shared(const char *address);
