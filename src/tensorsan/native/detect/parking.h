/* Makes another thread stand still in the fault handler, so that its Python frames can be read. One user at a time. */
#pragma once

#include <signal.h>

#include "context/threads.h"

/* False if it has ended or does not answer. Otherwise its `python` is up to date. Call `parking_release` either way. */
bool parking_hold(Thread *thread);
void parking_release(void);

/* For the handler of SIGSEGV, which carries the request. */
bool parking_is_request(const siginfo_t *info);
void parking_wait(void);
