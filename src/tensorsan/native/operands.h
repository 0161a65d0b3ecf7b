/* The tensors of an operator that has met a mark, kept from its start to its end. See flow.h. */
#pragma once

#include "operators.h"
#include "poison.h"

/* An accumulator is searched, and filled, up to this size. A larger one is likely to be used sparsely. */
#define ACCUMULATOR_BYTES (16 * MIB)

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

static inline bool computes_with_all(Use use) { return use == USE_READ || use == USE_UPDATE; }
static inline bool writes_all(Use use) { return use == USE_OVERWRITE || use == USE_UPDATE; }
static inline bool has_mark(const Block *block) { return block && (block->life.poisoned_as || block->life.shadow); }

/* False unless it is a plain tensor whose elements can be read. */
bool flow_read_tensor(const TensorImpl *tensor, View *view, Block **block);
/* Lists the call's operands. NULL if memory is short. */
Flow *flow_open(Call *call, Values inputs);

bool operand_is_added_to(const Operator *operator, const Operand * operand);
/* Whether it is a suspect whose bad elements, if it has any, are NaNs. */
bool operand_holds_nans(const Operand *operand);
/* The operand that holds our NaNs. `is_certain` spares the search if only one can. */
const Operand *flow_source(Flow *flow, bool is_certain);
/* Whether the program has NaNs of its own among the arguments. Memory outside the arena may be gone afterwards. */
bool flow_has_other_nans(Flow *flow, bool is_before);
