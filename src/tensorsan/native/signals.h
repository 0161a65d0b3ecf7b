/* Keeps our handler first for SIGSEGV and SIGBUS, whoever else installs one.
 *
 * faulthandler, DataLoader workers and LLVM all do. They are shown the handlers they expect, and are called for
 * what is not ours. */
#pragma once

#include <signal.h>

#include "base.h"

typedef void (*SignalHandler)(int, siginfo_t *, void *);

void signals_install(SignalHandler handler);
/* Takes first place back from a library that installed a handler before we could patch it. */
void signals_reclaim(void);
/* Calls the program's handler. Returns whether it claims to have dealt with the fault. */
bool signals_pass_on(int number, siginfo_t *info, void *context);
/* Does what the signal would do with no handler. */
void signals_default(int number);
