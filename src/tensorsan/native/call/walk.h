/* The one walk over a call's Python arguments. It finds the tensors, arrays and addresses in Python objects, without
 * running any Python code. Needs the GIL. */
#pragma once

#include <Python.h>

#include "call/foreign.h"

typedef struct {
  PyTypeObject *array, *ctypes_data, *cffi_data;
  PyObject *cffi_buffer;
} KnownTypes;

extern KnownTypes known_types;

void walk_object(Thread *thread, Operands *operands, Numbers *numbers, PyObject *object, int position);
/* False if the object is not a NumPy array of numbers. */
bool walk_array_view(PyObject *object, View *view);
/* A cffi pointer's value. */
char **walk_cffi_word(PyObject *object);

/* From now on, calls that are given an instance of this type are worth a look: it holds addresses. */
void walk_mark_holder(PyTypeObject *type);
