/* What the user has asked for, and what state the process is in. */
#pragma once

#include "base/base.h"

typedef enum {
  ON_ERROR_STOP,  /* End the process. */
  ON_ERROR_GO_ON, /* Carry on wherever that is safe. */
  ON_ERROR_ASK,   /* Carry on until the call returns, then let Python decide. */
} OnError;

/* The part of options.py's record that the core obeys. */
typedef struct {
  bool light;
  bool exact;
  bool nan, leaks;
  OnError on_error;
} Options;

extern Options options;
/* How many steps the program's optimizers have done, or -1 if it has no optimizer. See intercept/optimizers.h. */
extern int64_t optimizer_steps;
/* This process is a forked child that replays one call and is then thrown away. */
extern bool is_sandboxed;
/* Hooks cannot be taken out again. So they stay after `tensorsan.disable()`, and this makes them do little. */
extern bool is_asleep;

/* The kernel's number for the calling thread. glibc has `gettid` only from 2.30 on. */
int own_thread_id(void);

/* Tells the calling thread from the others that are alive, without a call. */
static inline const void *thread_pointer(void) {
  const void *pointer;
#if defined(__x86_64__)
  __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
  return pointer;
}

/* That of the process's first thread, if it loaded the core. Most operators run there, so it has short cuts. */
extern const void *main_thread_pointer;
static inline bool is_main_thread(void) { return thread_pointer() == main_thread_pointer; }

/* Counts one skipped check. Each `what` and `why` becomes one line of the report, with its count, however the process
 * ends. After the first time it takes no lock and makes no system call. */
void unchecked(const char *what, const char *why);
/* The log lies in a later layer, and puts its own function here. */
extern void (*unchecked_sink)(const char *what, const char *why);

typedef struct ForkHandler {
  void (*run)(void);
  struct ForkHandler *next;
} ForkHandler;

void fork_add_handler(ForkHandler *handler);
/* A child has only the thread that forked. This resets what the others may have been holding. */
void fork_run_handlers(void);

/* Starts the body of a function that runs in each forked child, and in the sandboxes that Python makes. One to a file.
 * A file that has a lock unlocks it here. */
#define AFTER_FORK                                   \
  static void after_fork(void);                      \
  AT_LOAD static void add_fork_handler(void) {       \
    static ForkHandler handler = {after_fork, NULL}; \
    fork_add_handler(&handler);                      \
  }                                                  \
  static void after_fork(void)
