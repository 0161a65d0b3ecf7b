/* What each operator does with its arguments. Python works that out from the schema, once. */
#pragma once

#include "context/threads.h"

#define MAX_OPERATOR_ARGUMENTS 64

struct Operator {
  const void *schema;
  const char *name, *overload;
  bool exists;        /* Python could describe it. */
  bool is_awaited;    /* Python has not been asked yet. */
  unsigned flags;     /* Of OperatorFlag. */
  unsigned numeric;   /* Of NumericFlag. */
  int beta;           /* The argument whose being 0 means that the first is not read, or -1. */
  int dim;            /* The argument that says along which dimensions it works, or -1. */
  uint64_t positions; /* A bit for each argument that is an index or a mask. */
  Returns returns;
  const struct Entry *_Atomic entry; /* This and the next are for intercept/direct/. */
  _Atomic uint64_t boxed_calls;
  int count;
  uint8_t uses[MAX_OPERATOR_ARGUMENTS];
  const char *argument_names[MAX_OPERATOR_ARGUMENTS];
};

/* `schema` is a c10::FunctionSchema. NULL on a thread that cannot ask Python about one that is new. */
const Operator *operator_find(Thread *thread, const void *schema);

static inline const char *operator_argument_name(const Operator *known, int position) {
  return known && position >= 0 && position < known->count ? known->argument_names[position] : NULL;
}
