/* Keeps what interrupts the program out of tensorsan's own Python code, which would catch it or show in its traceback.
 *
 * Python runs a signal's handler, and raises another thread's asynchronous exception, in whatever bytecode comes next.
 * Inside a shield both are put off until it is lowered, as they would be during a native call.
 * All of this needs the GIL. */
#pragma once

#include "base/base.h"

void interrupts_install(void);
/* These nest. */
void interrupts_raise_shield(void);
void interrupts_lower_shield(void);
/* Whether something that was put off asks the calling thread to stop, so that a long check should give way. */
bool interrupts_are_urgent(void);

/* Stands in for PyThreadState_SetAsyncExc. */
int interrupts_set_async_exception(unsigned long thread, PyObject *exception);

/* Between these two, the program's alarm does not run down: its time-outs are for its own work. */
void interrupts_pause_alarm(void);
void interrupts_resume_alarm(void);
