/* out-of-bounds-write on the memory that foreign code takes from malloc and new during its calls.
 *
 * Such a block is made longer, and the rest is filled with a pattern. It stays an ordinary block of malloc's, so any
 * code may free it. The hooks of intercept/memory/mallocs.c tell us when that happens. */
#pragma once

#include "detect/heap/table.h"

/* Runs once, before the first foreign call. A program that makes none pays for no hook. */
extern void (*_Atomic padding_on_first_call)(void);

/* How many bytes to add to a request, or 0 to leave it alone. */
size_t padding_for(size_t size);
/* For a block that got them. `maker` is the code that asked for it. Unless its `free_is_seen`, it may be freed through
 * a pointer that no hook has replaced. */
void padding_add(char *start, size_t size, const void *maker, bool free_is_seen);

/* Before a block is freed or moved. If it is damaged, this takes it over, returns true and gives its size. */
bool padding_release(void *start, size_t *size);
/* The program has asked how large the block really is, and may use all of it. */
void padding_forget(void *start);

/* For a process that is crashing, in the thread's call or in a worker of it: records any damage, as the likely cause.
 * `native` is the stack of a store that has faulted, if there is one. */
bool padding_explain_crash(Thread *thread, const void *const *native, int native_count);
/* For the fault handler. Does not return if it was our own look at a block that has faulted. */
void padding_on_fault(void);

/* The thread that began the latest foreign call, if that is still open. */
Thread *padding_caller(void);
/* The latest foreign call at another line than this one. */
Place padding_call_before(const Site *site);
