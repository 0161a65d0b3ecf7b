/* Passes marks from an operator's arguments to its results. See causes.h.
 *
 * Bad floats are NaNs, so the operator itself shows which elements of a result depend on them. Where it cannot, as in
 * a comparison, the rules in dependence.c work that out, and a shadow holds it. */
#pragma once

#include "operators.h"
#include "poison.h"

typedef struct {
  View view;
  BlockRef block; /* Empty outside the arena. */
  Use use;
  int position;
  bool is_index;     /* Or a mask. */
  bool is_suspect;   /* It is read, and its block has a mark. */
  bool is_parameter; /* It is updated as an optimizer does, and had no bad values. */
  Bad bad;           /* Only what the rules need. */
} Operand;

struct Flow {
  int count, capacity;
  Operand *operands;
  bool has_all; /* Every tensor that the operator was given is among them, with its true shape. */

  /* Each of these is worked out once, when it is first needed. */
  bool has_sought_source, has_sought_others;
  const Operand *source; /* It holds our NaNs. */
  Mark source_mark;
  bool has_other_nans;

  View flags; /* The elements of the results that the rules have found to be bad, if any. */
  Mark flags_mark;
};

#define FOR_OPERANDS(item, flow) for (Operand *item = (flow)->operands; item < (flow)->operands + (flow)->count; item++)

/* Returns whether `flow_end` is needed. */
bool flow_start(Thread *thread, Call *call, Values inputs);
void flow_end(Thread *thread, Call *call, Values outputs);
