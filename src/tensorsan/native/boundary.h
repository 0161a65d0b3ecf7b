/* The checks before and after a call into foreign code, whichever way it was called. */
#pragma once

#include "arguments.h"
#include "heap.h"
#include "neighbours.h"
#include "wrappers.h"

/* How Python can repeat the call: one of the first two is set. */
typedef struct {
  const Invocation *invocation;
  const Values *values;
  const char *route;
} Origin;

struct Boundary {
  Arguments arguments, results;
  bool inspected; /* Python had a look at this call, so the costly checks run in full. */
  bool repeated;  /* A sandboxed repeat has looked for writes outside its views. */
  bool disturbed; /* It changed a tensor's layout, or called Python code that may write. */
  bool no_result; /* It returned nothing, or the program dropped what it returned. */
  bool raised;
  double number; /* What it returned, if that is a float. */
  uint64_t key;  /* Its function, line and kinds of layout. */
  uint64_t margins;
  Origin origin;
  Neighbours neighbours;
  Withheld withheld;
};

/* Readies `call->boundary` for the caller to fill in the arguments. NULL if memory is short. */
Boundary *boundary_open(Call *call);

void boundary_before(Thread *thread, Call *call, Origin origin);
/* The caller has filled in the results. */
void boundary_after(Thread *thread, Call *call);
/* Python code in `frame` may write to memory. If a foreign call has called it back, that is not the call's doing. */
void boundary_note_callback(Thread *thread, Frame frame);
