/* A throw-away copy of the process, in which a call can be repeated without any effect outside. */
#pragma once

#include <sys/types.h>

#include "view.h"

/* Like fork(), but the program never learns of the child: no handlers run, and no SIGCHLD comes. Wait for it with
 * __WALL. In the child, `output` is the only descriptor that leads anywhere, and memory that was shared is read-only,
 * except that the `keep` spans are private copies. A child that cannot be confined exits with SANDBOX_UNAVAILABLE. */
pid_t sandbox_fork(int output, const Span *keep, size_t keep_count);
#define SANDBOX_UNAVAILABLE 77
/* A child that stops using the processor, as when it waits for threads that it does not have, exits with this. */
#define SANDBOX_STUCK 78

/* A child has no worker threads, and an OpenMP region would wait for them for ever. */
void sandbox_serialise_openmp(void);
/* In the parent: ends those threads, which start again when they are needed. This is for a child that lives long enough
 * for a library such as numba to start up and allow parallel regions again. */
void sandbox_dismiss_openmp(void);

/* Whether the sandbox has refused a system call since the last time that this was asked. */
bool sandbox_take_refusal(void);

/* Whether a fault may be the sandbox's own doing. Signal-safe. */
bool sandbox_caused(const char *fault_address);

/* Copies bytes to fresh memory in which they start right after, or end right before, a wide unmapped range. */
char *sandbox_place(Span bytes, bool at_start);
