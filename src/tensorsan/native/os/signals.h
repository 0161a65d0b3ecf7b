/* Keeps our handler first for SIGSEGV and SIGBUS, whoever else installs one.
 *
 * faulthandler, DataLoader workers and LLVM all do. They are shown the handlers they expect, and are called for
 * what is not ours. */
#pragma once

#include <signal.h>

#include "base/base.h"

typedef void (*SignalHandler)(int, siginfo_t *, void *);

/* A signal that one of the program's handlers is given. */
typedef struct {
  siginfo_t *info;
  void *context;
  bool is_recorded;
} Passing;

/* `last_act` runs whenever a library is about to exit, abort or signal its own process, as a crash reporter does. */
void signals_install(SignalHandler handler, void (*last_act)(void));
/* Takes first place back from a library that installed a handler before we could patch it. */
void signals_reclaim(void);
/* Whether the program has a handler that may deal with a fault. Python's and torch's only report it. */
bool signals_may_recover(int number);
/* Calls the program's handler, which need not return. False if it has none. */
bool signals_pass_on(Passing passing);
/* The signal whose handler the calling thread is still inside, or NULL. */
const Passing *signals_unfinished(void);
/* Does what the signal would do with no handler. */
void signals_default(int number);
