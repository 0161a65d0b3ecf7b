/* What is known about a call into foreign code, besides its operands. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"

#define MAX_NUMBERS 128

/* The integers among a call's arguments that are not known to be addresses. */
typedef struct {
  int count;
  uint64_t keepers; /* Not 0 if an argument is a keeper: a native object that was given an address earlier. */
  int64_t items[MAX_NUMBERS];
} Numbers;

static inline void numbers_add(Numbers *numbers, int64_t number) {
  if (numbers->count < MAX_NUMBERS) numbers->items[numbers->count++] = number;
}

typedef struct {
  Route route;
  uint64_t key;       /* Its function, line and kinds of layout. */
  bool is_light;      /* The mode at its start. Each detector must see both ends of a call or neither. */
  bool inspected;     /* Python has had a look at it, so the costly checks run in full. */
  bool replayed;      /* A replay has looked for writes outside its views. */
  bool disturbed;     /* It changed a tensor's layout, or called Python code that may write. */
  bool meets_pattern; /* It is a generated kernel, and is given uninitialized memory. */
  bool raised, returned_nothing;
  double returned_float;
  /* Returns what Python needs to replay the call. `source` is the Invocation, or the operator's Values. */
  PyObject *(*as_python)(const Call *call, const void *source);
  const void *source;
  Numbers numbers;
} ForeignCall;

/* For a call of CALL_FOREIGN. The first readies it for the caller to fill in. */
ForeignCall *foreign_open(Call *call, Route route);
ForeignCall *foreign_of(const Call *call);

/* Python looks at host memory, and at the dtypes behind addresses on a device. */
static inline bool foreign_inspects(const Operand *operand) {
  return operand_is_on_host(operand) || operand->form == FORM_ADDRESS;
}

/* Before the call: hashes an input, if it is readable. Returns false if that left a part of it out, which happens to a
 * large one unless the call was inspected. */
bool foreign_take_digest(const Call *call, Operand *input);
/* After the call: whether the input has a digest, and no longer matches it. */
bool foreign_has_changed(const Call *call, const Operand *input);
/* Python code in `frame` may write to memory. If a foreign call has called it back, that is not the call's doing. */
void foreign_note_callback(Thread *thread, Frame frame);
