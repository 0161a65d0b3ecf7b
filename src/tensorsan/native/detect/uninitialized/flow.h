/* Passes marks from an operator's arguments to its results. See causes.h.
 *
 * Bad floats are NaNs, so the operator itself shows which elements of a result depend on them. Where it cannot, as in
 * a comparison, the rules in dependence.c work that out, and a shadow holds it. */
#pragma once

#include "call/operand.h"
#include "call/operators.h"
#include "context/tensors.h"
#include "detect/uninitialized/fill.h"

/* An accumulator is searched, and filled, up to this size. A larger one is likely to be used sparsely. */
#define ACCUMULATOR_BYTES (16 * MIB)

/* What the rules know about an operand whose elements can be read. */
typedef struct {
  const Operand *operand;
  Block *block; /* The operand's, as is the view. The call may free it. */
  const View *view;
  Use use;
  bool is_index;     /* Or a mask. */
  bool is_suspect;   /* It is read, and its block has a mark. */
  bool is_parameter; /* It is updated as an optimizer does, and had no bad values. */
  Bad bad;           /* Only what the rules need. */
} Input;

/* Kept from the start to the end of an operator that has met a mark. */
typedef struct {
  bool is_open;
  int count, capacity;
  Input *inputs;
  bool has_all; /* Every tensor that the operator was given is among them, with its true shape. */

  /* Each of these is worked out once, when it is first needed. */
  bool has_sought_source, has_sought_others;
  const Input *source; /* It holds our NaNs. */
  Mark source_mark;
  bool has_other_nans;

  View flags; /* The elements of the results that the rules have found to be bad, if any. */
  Mark flags_mark;
} Flow;

#define FOR_INPUTS(input, flow) for (Input *input = (flow)->inputs; input < (flow)->inputs + (flow)->count; input++)

static inline bool computes_with_all(Use use) { return use == USE_READ || use == USE_UPDATE; }
static inline bool writes_all(Use use) { return use == USE_OVERWRITE || use == USE_UPDATE; }

/* Returns whether `flow_end` is needed. */
bool flow_start(Thread *thread, Call *call, Flow *flow, Values inputs);
void flow_end(Thread *thread, Call *call, Flow *flow, Values outputs);

/* For those two: */
void flow_list_inputs(Flow *flow, const Call *call);
bool input_covers_block(const Input *input);
bool input_is_added_to(const Operator *op, const Input *input);
/* Whether it is a suspect whose bad elements, if it has any, are NaNs. */
bool input_holds_nans(const Input *input);
/* As `uninit_defuse`, and a shadow then says which elements were bad. */
bool input_defuse(Thread *thread, const Input *input, const Bad *bad);
/* The input that holds our NaNs. `is_certain` spares the search if only one can. */
const Input *flow_source(Flow *flow, bool is_certain);
/* Whether the program has NaNs of its own among the arguments. Memory outside the arena may be gone afterwards. */
bool flow_has_other_nans(Flow *flow, bool is_before);
