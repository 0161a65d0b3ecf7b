#include <Python.h>

#include "pipeline/refusals.h"

#include "call/as_python.h"
#include "call/operands.h"
#include "call/operators.h"
#include "context/callback.h"
#include "context/torch_state.h"
#include "log/events.h"
#include "log/refusals.h"

#define KEPT_ARGUMENTS 5

/* The arguments themselves are gone by the end of the call. */
typedef struct {
  int64_t integers[KEPT_ARGUMENTS];
} Kept;

CALL_STATE(Kept, kept_of)

static RefusalCounts counts;

void refusal_start(Call *call, Values inputs) {
  Kept *kept = kept_of(call);
  for (int i = 0; i < KEPT_ARGUMENTS; i++) {
    bool is_integer = inputs.start + i < inputs.end && inputs.start[i].tag == torch_layout.tag_int;
    kept->integers[i] = is_integer ? inputs.start[i].integer : 0;
  }
}

static PyObject *items_of(const Call *call) {
  PyObject *items = PyTuple_New(call->inputs.count);
  for (int i = 0; items && i < call->inputs.count; i++)
    PyTuple_SET_ITEM(items, i, PyLong_FromLong(call->inputs.items[i].item));
  return items;
}

void refusal_end(Thread *thread, Call *call) {
  if (is_sandboxed || !torch_is_raising()) return;
  /* On a GPU the indices are checked before the call. */
  if (operands_have_device(&call->inputs) || call->inputs.has_other_tensors) return;
  RefusalCount *line = refusals_here(&counts);
  Gil gil;
  if (line->count > REFUSALS_PER_LINE || !callback_enter(thread, &gil)) return;
  const long long *given = (const long long *)kept_of(call)->integers;
  PyObject *details =
      callback("explain_refusal", "sNN(LLLLL)N", call->op->name, operands_as_python(&call->inputs), items_of(call),
               given[0], given[1], given[2], given[3], given[4], PyBool_FromLong(line->count == REFUSALS_PER_LINE));
  if (details && PyBytes_Check(details)) event_from_python("refused-index", PyBytes_AS_STRING(details), ++line->count);
  Py_XDECREF(details);
  callback_leave(thread, gil);
}
