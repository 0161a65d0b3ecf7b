/* What happens to the program once something has been recorded. */
#pragma once

#include "context/threads.h"

/* Records evidence and, by its kind's severity, stops the program or lets it go on:
 *
 *     REPORT(BadFreeEvent, .block = block_record(block)); */
void verdict_report(const Schema *schema, void *evidence, uint64_t variant);
#define REPORT(Name, ...) verdict_report(&Name##_schema, &(Name){__VA_ARGS__}, 0)

/* Each follows an event. An error ends the process here under ON_ERROR_STOP. */
void verdict_error(void);
void verdict_warning(void);
/* Ends the process in any mode. `owner` is the Python thread that the caller works for, if it is another. */
_Noreturn void verdict_stop(Thread *owner);
bool verdict_is_stopping(void);
/* If set, it runs with the GIL just before the process ends. */
extern void (*verdict_before_exit)(void);

typedef enum {
  REPORTER_RUN,           /* The process runs it at a stop, and waits for it. */
  REPORTER_RUN_IF_UNREAD, /* At a stop or at exit, but only if the run that was to print the findings has ended. */
  REPORTER_EXEC, /* It replaces this process, with the standard streams as they are now. Not for forked children. */
} ReporterMode;

/* A command that prints the log when the process cannot go on and no `tensorsan run` is above it. */
void verdict_set_reporter(char **command, ReporterMode mode);

/* Makes a faulting page accessible until the running call ends. False if going on would not be safe. */
bool verdict_resume(Thread *owner, char *address, bool is_write);
/* Whether the running call has gone on after a write to this block's guard. */
bool verdict_has_resumed_write(const struct Block *block);

/* At the end of a call: closes those pages and lets Python react. Returns an exception to raise, or NULL.
 * Needs the GIL, and is only worth calling if `thread->pending`. */
PyObject *verdict_settle(Thread *thread);
/* The same with or without the GIL. The exception is raised at Python's next instruction. */
void verdict_settle_soon(Thread *thread);
