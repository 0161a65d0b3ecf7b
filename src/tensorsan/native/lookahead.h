/* `x[i] += 1` past the end faults as a read, yet the damage is the write. A throw-away copy of the process goes on from
 * a faulting read, to see whether a write follows. For use in the signal handler. */
#pragma once

#include <signal.h>

#include "threads.h"

/* Returns twice. In the original it gives the address of the write, or NULL. In the copy, where `lookahead_is_copy`
 * holds, the handler has to return. */
char *lookahead_find_write(char *read, const Thread *owner, sigset_t *resumed_mask);
bool lookahead_is_copy(void);
/* Takes each further fault of the copy. Returns only if that is to go on. */
void lookahead_on_fault(char *address, bool write);
