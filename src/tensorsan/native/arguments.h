/* The memory that a foreign call is handed, however it is passed. */
#pragma once

#include "tensors.h"
#include "threads.h"

#define MAX_ARGUMENTS 64
#define KEPT_NUMBERS 16

typedef enum { ROUTE_TENSOR, ROUTE_ARRAY, ROUTE_DLPACK, ROUTE_ADDRESS } Route;

typedef struct {
  View view;
  BlockRef block; /* Empty outside the arena. */
  Route route;
  int position;
  bool vague;       /* The view is the whole block: we do not know which part was meant. */
  bool read_only;   /* By its operator's schema. */
  bool broken;      /* Its metadata is bad or its memory is freed, so it must not be touched. */
  bool on_device;   /* Then it is `broken` too, and only its dtype is of use. */
  bool declared;    /* Its extent came with it, here or to the operator that makes this call. An address has none. */
  Span handed;      /* The part of its storage that native code may know of from earlier. */
  char *address;    /* What was passed. */
  void **word;      /* Where that address is stored, so that a sandboxed copy can move the data. */
  PyObject *object; /* Borrowed, and valid only before the call. */

  const void *storage; /* Its c10::StorageImpl, only to compare. */

  /* For the checks. */
  bool hashed, poisoned;
  bool raced; /* See writers.h. */
  uint64_t hash;
} Argument;

typedef struct {
  int count;
  bool incomplete;  /* There was more than fits. */
  uint64_t holders; /* Nonzero if an argument is a native object that was given an address earlier. */
  Argument items[MAX_ARGUMENTS];
  int number_count;
  int64_t numbers[KEPT_NUMBERS]; /* The first integers that are no addresses. */
} Arguments;

#define FOR_ARGUMENTS(item, arguments) \
  for (Argument *item = (Argument *)(arguments)->items; item < (arguments)->items + (arguments)->count; item++)

static inline void arguments_clear(Arguments *arguments) {
  arguments->count = arguments->number_count = 0, arguments->incomplete = false, arguments->holders = 0;
}

static inline void arguments_add_number(Arguments *arguments, int64_t number) {
  if (arguments->number_count < KEPT_NUMBERS) arguments->numbers[arguments->number_count++] = number;
}

/* NULL if it does not fit. */
Argument *arguments_add(Arguments *arguments, const View *view, Route route, int position);
Argument *arguments_add_tensor(Arguments *arguments, const TensorImpl *tensor, int position);

/* Whether its memory may be read now. The call may have freed it. */
bool argument_is_readable(const Argument *argument);

void event_argument(const char *key, const Argument *argument);
void event_arguments(const Arguments *arguments);

/* Needs the GIL. */
PyObject *view_as_python(const View *view);
PyObject *arguments_as_python(const Arguments *arguments);
