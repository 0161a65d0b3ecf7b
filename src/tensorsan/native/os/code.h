/* Names a place in machine code, as dladdr does, but without the lock that the loader holds while a library's
 * constructors run. One of those may be waiting for a lock that the caller has. */
#pragma once

#include "base/base.h"

typedef struct {
  const char *library; /* NULL if no loaded file has the address. */
  const char *symbol;  /* NULL if nothing exported has it. */
  uintptr_t offset;
} CodePlace;

CodePlace code_find(const void *address);
