/* use-after-free on memory that a tensor only borrows: malloc's, a C stack, or a Python object's buffer. */
#pragma once

#include "arguments.h"

typedef struct {
  void *pointer;
  void (*release)(void *); /* The `free` or `delete` that it was given to. */
} Freed;

/* What an extension frees during a call is really freed only when the call ends, so that a result which points into
 * it can be told from one that points into newer memory at the same address. */
typedef struct {
  unsigned count;
  Freed items[32];
} Withheld;

/* Watches `free` and `delete` in extensions. */
void heap_install(void);
/* Watches `free` in Python, which owns the memory of `ctypes` arrays, in all other libraries, and for the type that
 * `ffi.new` returns. They need the GIL. */
void heap_watch_python(void);
void heap_watch_cffi(PyTypeObject *owner);
/* `free`, for a program that calls it from Python. */
bool heap_is_free(const void *function);
void heap_free(void *pointer);
void heap_settle(Withheld *withheld, const Call *call);
/* A tensor now borrows this memory, so its `free` is worth noticing. */
void heap_note_borrowed(const void *data, const Site *site);
/* In a sandbox: a copy of an argument's memory, which the repeated call may free as it would the original. */
void heap_note_placed(const void *data);

/* torch.frombuffer does not lock the buffer, so its owner may move it. `owner` is NULL to forget. Needs the GIL. */
void heap_note_lender(const void *storage, PyObject *owner, const Site *site);

/* Records an error if a view outside the arena points at memory that has gone. `tensor` may be NULL. */
void heap_check(const TensorImpl *tensor, const View *view);
void heap_after_fork(void);
