/* Finds the instruction that writes to some bytes. Only for a sandbox, which ends as soon as it is found.
 *
 * Their pages become read-only, and each other store to those pages is run as a single step. Only x86-64 lets a process
 * step itself. */
#pragma once

#include "base/view.h"

#if defined(__x86_64__)
#define HAS_WATCHPOINTS true
#else
#define HAS_WATCHPOINTS false
#endif

/* The instruction, and then the calls that have led to it. */
typedef struct {
  int count;
  const void *frames[24];
} Store;

/* Takes over the signals. The Store goes through `trim`, and is written to `output`. */
void watchpoints_start(int output, Store (*trim)(Store));
/* A store counts if it changes the byte. When there are too many, the oldest is dropped. */
void watchpoint_on_byte(char *byte);
/* Any store to an element counts. The view must last. */
void watchpoint_on_view(const View *view);
/* For memory that is about to be freed. */
void watchpoints_remove(Span memory);
