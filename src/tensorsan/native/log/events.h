/* The event log: one line of JSON for each thing seen, in a file that outlives the process. A fault handler may use it.
 *
 *     if (event_begin("redzone", NULL)) { event_block("block", block); event_end(); }
 *     verdict_error();
 *
 * A repeat of an event at the same line and callee only raises the count in the first one's record. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

void events_open(const char *path);
/* Sends the events of a sandboxed copy to a pipe. */
void events_redirect(int descriptor);
void events_close_pipe(void);
/* The next repeat of each event is recorded in full, and not just counted. */
void events_forget(void);
/* Writes what there is of an event that the calling thread could not finish. */
void events_before_stop(void);
/* Copies the last finding's record to standard error, for when nothing better can be said. */
void events_print_last(void);
/* Whether this process has recorded findings, and the run that was to print them has ended. */
bool events_are_unread(void);

/* Starts an event about the calling thread. `culprit` is NULL for the line that is running. False for a repeat,
 * and on a thread that is in the middle of another event. */
bool event_begin(const char *type, const Site *culprit);
/* The same about any thread. Events of one type and line but another `variant` are not repeats. */
bool event_begin_for(Thread *thread, const char *type, uint64_t variant, const Site *culprit);
void event_end(void);
/* Whether the calling thread holds the event lock, as when a signal has interrupted it there. */
bool event_is_open(void);

void event_site(const char *key, const Site *site);
void event_view(const char *key, const View *view);
void event_allocation(const char *key, Span data, const Allocation *allocation, bool is_live, bool from_numpy);
void event_block(const char *key, const Block *block);
void event_code(const char *key, const void *address);

/* An event that is neither about a line nor ever a repeat. `fields` is a JSON object. */
void event_plain(const char *type, const char *fields);
