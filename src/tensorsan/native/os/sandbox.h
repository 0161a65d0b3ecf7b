/* A sandbox is a forked child in which a call can be replayed without any effect outside. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/schema.h"

typedef struct {
  pid_t pid; /* 0 in the child. */
  int pipe;  /* The child writes, and the parent reads. */
  int looks, sleeping_looks, given_up;
  bool has_ended;
} Sandbox;

/* Like fork(), but the program never learns of the child: no handlers run, no SIGCHLD comes, and wait() passes it over.
 * The child is confined, with private copies of the `keep` spans. Takes no lock. False, with errno, if it fails. */
bool sandbox_fork(Sandbox *sandbox, const Span *keep, size_t keep_count);
/* Waits briefly for output, and returns its size. -1 once the child has ended, is stuck, or has had `max_seconds` of
 * processor time in user mode. */
ssize_t sandbox_read(Sandbox *sandbox, void *buffer, size_t size, double max_seconds);
/* Ends the child if it still runs. Returns its exit code or minus its signal, and gives its processor time. */
int sandbox_end(Sandbox *sandbox, double *seconds);
/* Both of those, for a short answer. Returns what `sandbox_end` does, and gives the answer's length. */
int sandbox_finish(Sandbox *sandbox, void *answer, size_t size, double max_seconds, size_t *length);
/* The signals that a child keeps blocked. */
void sandbox_signal_mask(sigset_t *mask);

/* A child has no worker threads, and an OpenMP region would wait for them for ever. */
void sandbox_serialise_openmp(void);
/* In the parent: ends those threads, which start again when they are needed. This is for a child that lives long enough
 * for a library such as numba to start up and allow parallel regions again. */
void sandbox_dismiss_openmp(void);

/* Copies bytes to fresh memory in which they start right after, or end right before, a wide guard. */
char *sandbox_place(Span bytes, bool at_start);
