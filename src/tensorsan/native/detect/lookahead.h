/* `x[i] += 1` past the end faults as a read, yet the damage is the write. So a sandbox goes on from a faulting access
 * with the page readable, to see whether a write follows. For use in the fault handler. */
#pragma once

#include <signal.h>

#include "context/threads.h"

#define VECTOR_BYTES 64 /* The widest access. */

typedef enum { ACCESS_READ, ACCESS_WRITE, ACCESS_UNKNOWN } Access;

typedef struct {
  bool has_begun; /* The sandbox got as far as to try the access again. */
  bool is_first;  /* That access was the write. */
  char *written;  /* NULL if the native code ended without a write. */
} Lookahead;

/* Returns twice. In the sandbox, where `lookahead_is_child` holds, the handler has to return. */
Lookahead lookahead_find_write(char *address, char *instruction, const Thread *owner, sigset_t *resumed_mask);
bool lookahead_is_child(void);
/* Takes each further fault of the sandbox. Returns only if that is to go on. */
void lookahead_on_fault(char *address, char *instruction, Access access);
