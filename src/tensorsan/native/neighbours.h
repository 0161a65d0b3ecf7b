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
} Neighbours;

/* Native code has this view from now on, and may write to it in any later call. */
void neighbours_note_handed(Block *block, const View *view);
/* The call has been seen to have a workspace or a halo around its arguments. */
void neighbours_note_workspace(Arguments *arguments);
void neighbours_remember(Boundary *boundary);
void neighbours_compare(const Call *call);
