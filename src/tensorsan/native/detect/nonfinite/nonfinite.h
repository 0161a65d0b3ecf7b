/* non-finite: what the hooks around Python functions tell the detector. steps.h says how it works. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"

/* A tensor's values leave torch, or backward starts from them. */
void nonfinite_check(Thread *thread, Harm harm, const Operand *tensor);
/* Reports what is still only suspected. See fate.h. */
void nonfinite_settle(bool is_failing);
/* Before the detector is turned off. */
void nonfinite_leave(void);
/* Before it is turned on again: storages have been written and freed meanwhile. */
void nonfinite_forget_storages(void);
