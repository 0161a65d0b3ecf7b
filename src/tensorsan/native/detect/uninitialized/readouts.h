/* The ways in which values leave torch other than through an operator. See harm.h. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"
#include "memory/arena.h"

/* For a tensor that is about to become a list, to be shared with NumPy, or to let its storage escape. */
void readout_list(Thread *thread, Block *block, const View *view);
void readout_array(Thread *thread, Block *block, const View *view);
void readout_storage(Thread *thread, Block *block, const View *view);
/* For a storage that may move out of the arena, as to shared memory. `block` may be NULL. */
void readout_move(Block *block);

/* Returns whether the number is bad. */
bool readout_printed_number(Thread *thread, double number);
void readout_printed(Thread *thread, Block *block, const View *view);
void readout_backward_root(Thread *thread, const Operand *root);
