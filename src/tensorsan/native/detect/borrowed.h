/* use-after-free on memory that a tensor only borrows: malloc's, a C stack, or a Python object's buffer. */
#pragma once

#include "call/operand.h"
#include "context/sites.h"

typedef struct {
  void *pointer;
  void (*release)(void *); /* The `free` or `delete` that it was given to. */
} Freed;

/* A tensor now borrows this memory, so its `free` is worth noticing. */
void borrowed_note(const void *data, const Site *site);
/* For a mapping that has gone. Returns where a tensor has borrowed some of it, or NULL. */
const Site *borrowed_forget(Span memory);
/* torch.frombuffer does not lock the buffer, so its owner may move it. `owner` is NULL to forget. Needs the GIL. */
void borrowed_note_buffer(const void *storage, PyObject *owner, const Site *site);

/* Takes over memory that is being freed, if a tensor borrows it. Up to `header` bytes may precede the data. */
bool borrowed_quarantine(Freed freed, size_t header);
/* A result that points into freed memory looks like one that points into newer memory at the same address. So this
 * puts the free off until the running foreign call ends, if there is one. */
void borrowed_free_after_call(Freed freed);

/* Records an error if an operand outside the arena points at memory that has gone. */
void borrowed_check(const Operand *operand);
