/* Finds the tensors, arrays and addresses in Python objects, without running any Python code. Needs the GIL. */
#pragma once

#include "arguments.h"

typedef struct {
  PyTypeObject *array, *ctypes_data, *cffi_data;
  PyObject *cffi_buffer;
} KnownTypes;

extern KnownTypes known_types;

void collect(Thread *thread, Arguments *arguments, PyObject *object, int position);
/* False if the object is not a NumPy array of numbers. */
bool collect_array_view(PyObject *object, View *view);
/* A cffi pointer's value. */
char **collect_cffi_word(PyObject *object);

/* From now on, calls that are given an instance of this type are worth a look: it holds addresses. */
void collect_mark_holder(PyTypeObject *type);
