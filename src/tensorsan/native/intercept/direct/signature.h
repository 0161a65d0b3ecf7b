/* Reads an operator's arguments and results where C++ has them, and gives the values that torch would have boxed. */
#pragma once

#include "base/schema.h"
#include "context/tensors.h"
#include "intercept/direct/registers.h"

#define MAX_PARAMETERS 16
#define MAX_VALUES 128 /* With the items of lists. */

typedef struct {
  struct {
    uint8_t type;
    Slot slot;
  } parameters[MAX_PARAMETERS];
  int count, stack_words;
  Returns returns;
} Signature;

/* `text` is a demangled name. False if it has a type that cannot be read. */
bool signature_parse(Signature *signature, const char *text, Returns returns);

/* They hold no references, so they are valid only as long as the arguments are. */
typedef struct {
  Values values;
  uint64_t form; /* Differs with the optional arguments that are given, and with the kinds of scalars. */
  size_t used;
  bool is_careful; /* Set it to have each pointer checked before it is followed. */
  union {
    Value value;
    Values list;
  } room[MAX_VALUES];
} Reading;

/* False if there is a symbolic, complex or very large number, or too little room. */
bool signature_read_arguments(const Signature *signature, const Registers *registers, Reading *reading);
/* Of a result that is no tensor, it tells only that there is one. */
Values signature_read_results(const Signature *signature, const Registers *registers, Reading *reading);
