/* Sees an operator at its own C++ function, from its third call on.
 *
 * For the profiler hook, torch boxes the arguments and results, which costs more than all the checks do. It even takes
 * the GIL for each tensor that has a Python object. Here they are read where they are.
 *
 * Nothing about the way they lie is taken on trust. The first call with each form of arguments is a trial: it still
 * goes through the profiler hook, and the two must agree. What cannot be read here goes that way for good. */
#pragma once

#include "context/tensors.h"
#include "context/threads.h"

void direct_install(void);
void direct_switch(bool on);

/* The profiler hook has seen the start or the end of an operator. */
void direct_note_start(Thread *thread, const Operator *op, const void *record, Values inputs);
void direct_note_end(Thread *thread, const void *record, Values outputs);

/* The operators that have an entry point, from 0 on, or NULL after the last. */
const Operator *direct_operator(size_t index, bool *has_passed, bool *has_failed);
