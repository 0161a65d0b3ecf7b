/* write-outside-view: compares the bytes around and between a view's elements before and after a call. */
#pragma once

#include "arguments.h"

typedef struct {
  int count;
  struct {
    Span span;
    int argument;
  } windows[2 * MAX_ARGUMENTS];
  char *images;
  size_t capacity;
  uint64_t others_time;
} Neighbours;

void neighbours_remember(Thread *thread, Boundary *boundary);
void neighbours_compare(Thread *thread, Boundary *boundary);
/* Whether someone other than the call may have written to the argument's storage meanwhile. */
bool neighbours_contested(Thread *thread, const Boundary *boundary, const Argument *argument);
