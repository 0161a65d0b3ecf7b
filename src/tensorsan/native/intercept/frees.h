/* Hooks on `free` and `delete`, for memory that a tensor only borrows. See detect/borrowed.h. */
#pragma once

#include <Python.h>

/* In extensions. */
void frees_watch_extensions(void);
/* The program is loading this library itself, by its path. */
void frees_note_load(const char *path);
/* In Python, which owns the memory of `ctypes` arrays, and in all other libraries. Needs the GIL. */
void frees_watch_python(void);
/* For the type that `ffi.new` returns. Needs the GIL. */
void frees_watch_cffi(PyTypeObject *owner);
/* Stands in for `free`, where a program calls that from Python. */
void free_for_python(void *pointer);
/* In a sandbox: a copy of an operand's memory, which the replayed call may free as it would the original. */
void frees_note_placed(const void *data);
