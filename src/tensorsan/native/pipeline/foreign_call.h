/* The steps around a call into foreign code, by whichever route. */
#pragma once

#include "context/threads.h"

/* The caller has used `foreign_open`, and listed the inputs. */
void foreign_call_start(Thread *thread, Call *call);
/* The caller has listed the outputs. `result` is what a Python function returned, or NULL. */
void foreign_call_end(Thread *thread, Call *call, PyObject *result);

/* The same for a kernel that Inductor has generated. No address escapes to it. */
void generated_call_start(Thread *thread, Call *call);
void generated_call_end(Thread *thread, Call *call);
