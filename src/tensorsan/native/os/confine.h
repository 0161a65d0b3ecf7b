/* Cuts a sandbox off from everything outside it. The sandbox may have been forked from a signal handler, or while
 * another thread was in malloc, so nothing here takes a lock or allocates. */
#pragma once

#include "base/schema.h"

/* Afterwards only `output` leads anywhere. Writes to other descriptors vanish, and reads are refused. */
bool confine_descriptors(int output);
/* Shared memory becomes read-only, except that the `keep` spans become private copies. */
bool confine_memory(const Span *keep, size_t keep_count);
/* Comes after the other two. A system call that could be noticed outside ends the process with SANDBOX_REFUSED. */
bool confine_system_calls(void);
/* For a sandbox that will never have a second thread: waiting for a lock ends it. */
bool confine_waits(void);

/* While this is on, such a system call fails with EPERM instead. */
void confine_tolerate(bool tolerates);
/* Whether the address is in memory that was shared. */
bool confine_was_shared(const char *address);
/* Like mprotect, also for a private copy of shared memory. False for memory that is still shared. */
bool confine_protect(Span pages, int protection);
bool confine_has_other_threads(void);
/* A system call of our own, which the filter lets pass. */
long confine_bypass(long number, long a, long b, long c, long d);
