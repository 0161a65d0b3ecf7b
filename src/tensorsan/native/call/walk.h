/* The one walk over a call's Python arguments. It finds the tensors, arrays and addresses in Python objects, without
 * running any Python code. Needs the GIL. */
#pragma once

#include <Python.h>

#include "call/foreign.h"
#include "memory/arena.h"

typedef struct {
  PyTypeObject *array, *ctypes_data, *cffi_data;
  PyObject *cffi_buffer;
} KnownTypes;

extern KnownTypes known_types;

void walk_object(Thread *thread, Operands *operands, Numbers *numbers, PyObject *object, int position);
/* False if the object is not a NumPy array of numbers. */
bool walk_array_view(PyObject *object, View *view);
/* The same, and returns the array's block. NULL if it is no such array or lies outside the arena. */
Block *walk_array_block(PyObject *object, View *view);
/* A cffi pointer's value. */
char **walk_cffi_word(PyObject *object);

/* Instances of this type keep addresses, so from now on a call that is given one may be inspected. */
void walk_mark_keeper(PyTypeObject *type);
