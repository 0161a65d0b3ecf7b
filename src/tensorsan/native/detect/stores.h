/* Finds the machine code behind damage that was seen only afterwards, by repeating the call in a sandbox.
 *
 * A store counts only if it does the same wrong again. Each Store is empty where that could not be shown. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"
#include "memory/block.h"
#include "os/watchpoint.h"

/* For an event's `native`. */
#define STORE_FRAMES(store) {(store).frames, (store).count}

/* Repeats the calling thread's running foreign call. Before that, `watch` sets watchpoints in the sandbox. */
Store store_find(void (*watch)(const void *context), const void *context);
/* For a redzone that has been mended. */
Store store_find_in_redzone(const Block *block, char *byte);
/* For an operand that was not to be written at all. */
Store store_find_in_operand(const Operand *operand);
/* In a replay's sandbox, before the call: `run` makes it, and is known to change the byte. */
Store store_find_ahead(char *byte, void (*run)(void *context), void *context);
