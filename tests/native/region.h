#pragma once

#include <sys/mman.h>

#include "base/pages.h"
#include "memory/arena.h"

/* TSan allows the program only a few ranges of addresses. */
static inline void fit_region(ArenaLimits *limits UNUSED) {
#ifdef __SANITIZE_THREAD__
  size_t bytes = 524288 * MIB;
  char *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  limits->region = (Span){page_start(room + page_size), page_start(room + page_size) + bytes / 2};
  munmap(room, bytes);
#endif
}
