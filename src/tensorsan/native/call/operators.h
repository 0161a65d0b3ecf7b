/* What each operator does with its arguments. Python works that out from the schema, once. */
#pragma once

#include "context/threads.h"

#define MAX_OPERATOR_ARGUMENTS 64

#define OPERATOR_FLAGS(FLAG)                                                                                       \
  FLAG(OPERATOR_FOREIGN, 0)       /* Not torch's own. */                                                           \
  FLAG(OPERATOR_COMPOSITE, 1)     /* Made of other operators, which are checked in its place. */                   \
  FLAG(OPERATOR_EMPTY, 2)         /* Returns memory that nothing wrote. */                                         \
  FLAG(OPERATOR_MAY_COPY, 3)      /* May return a copy of its first argument. */                                   \
  FLAG(OPERATOR_RULE, 4)          /* Python checks each call. */                                                   \
  FLAG(OPERATOR_LAYOUT_RULE, 5)   /* Python checks each call whose layouts are new. */                             \
  FLAG(OPERATOR_RESHAPES, 6)      /* Changes a tensor's layout in place. */                                        \
  FLAG(OPERATOR_CHANGES_SAVED, 7) /* Saves statistics that its next call changes, by design. */                    \
  FLAG(OPERATOR_ASYNCHRONOUS, 8)  /* Other threads go on using its arguments after it has returned. */             \
  FLAG(OPERATOR_ADDS, 9)          /* Adds to some elements of `self`, whatever its other arguments say. */         \
  FLAG(OPERATOR_GROWS, 10)        /* May move `self` to a larger storage, of which it writes only the old part. */ \
  FLAG(OPERATOR_SEEMS_A_VIEW, 11) /* That copy is easily taken for a view. */                                      \
  FLAG(OPERATOR_CONVERTS, 12)     /* Copies into another dtype. */                                                 \
  /* Which elements of the result depend on which of the arguments. */                                             \
  FLAG(OPERATOR_POINTWISE, 13)   /* Each on those at its own place. */                                             \
  FLAG(OPERATOR_REDUCES, 14)     /* Each on all along `dim`. */                                                    \
  FLAG(OPERATOR_MIXES, 15)       /* Each on some of each argument. */                                              \
  FLAG(OPERATOR_GATHERS, 16)     /* Each leading index on the position at that place. */                           \
  FLAG(OPERATOR_CHOOSES, 17)     /* Pointwise, but only on the argument that a mask picks. */                      \
  FLAG(OPERATOR_ZERO_WINS, 18)   /* Not on the others, where one element is 0, */                                  \
  FLAG(OPERATOR_TRUE_WINS, 19)   /* or true, */                                                                    \
  FLAG(OPERATOR_RANKS, 20)       /* or has the greatest value that any can have. */                                \
  FLAG(OPERATOR_BITWISE, 21)     /* Can clear the unwritten bits of an integer and keep the others. */             \
  FLAG(OPERATOR_DECIDES, 22)     /* A NaN decides its result without showing in it. */                             \
  FLAG(OPERATOR_SIZES, 23)       /* The size of its result depends on its mask, or else on its first argument. */  \
  FLAG(OPERATOR_READS_OUT, 24)   /* Returns a plain number. */                                                     \
  FLAG(OPERATOR_REJECTS_NAN, 25) /* Raises an error for a NaN. */                                                  \
  FLAG(OPERATOR_REARRANGES, 26)  /* Each element of its result is a copy of some element of an argument. */        \
  FLAG(OPERATOR_PUTS, 27)        /* Each on the mask at its own place, which says whether it is replaced. */

#define DECLARE_FLAG(name, bit) name = 1 << bit,
enum { OPERATOR_FLAGS(DECLARE_FLAG) };

struct Operator {
  const void *schema;
  const char *name, *overload;
  bool exists;     /* Python could describe it. */
  bool is_awaited; /* Python has not been asked yet. */
  unsigned flags;
  int beta;           /* The argument whose being 0 means that the first is not read, or -1. */
  int dim;            /* The argument that says along which dimensions it works, or -1. */
  uint64_t positions; /* A bit for each argument that is an index or a mask. */
  int count;
  uint8_t uses[MAX_OPERATOR_ARGUMENTS];
  const char *argument_names[MAX_OPERATOR_ARGUMENTS];
};

/* `schema` is a c10::FunctionSchema. NULL on a thread that cannot ask Python about one that is new. */
const Operator *operator_find(Thread *thread, const void *schema);

static inline const char *operator_argument_name(const Operator *known, int position) {
  return known && position >= 0 && position < known->count ? known->argument_names[position] : NULL;
}
