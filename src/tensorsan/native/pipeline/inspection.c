#include <Python.h>

#include "pipeline/inspection.h"

#include "call/as_python.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "context/callback.h"
#include "memory/arena.h"
#include "os/patch.h"
#include "os/signals.h"

THREAD_STATE(bool, is_backward_requested)

void inspection_request_backward(Thread *thread) { *is_backward_requested(thread) = true; }

bool inspection_take_backward_request(Thread *thread) {
  bool is_requested = *is_backward_requested(thread);
  *is_backward_requested(thread) = false;
  return is_requested;
}

/* The callee has been seen to use a workspace or a halo around its views, so all of their storages are its to write. */
static void note_workspace(Call *call) {
  FOR_OPERANDS (operand, &call->inputs) {
    operand->given_earlier = view_storage(&operand->view);
    if (block_if_live(operand->block)) operand->block.block->reach.given = operand->given_earlier;
  }
}

void inspect_call(Thread *thread, Call *call) {
  ForeignCall *foreign = foreign_of(call);
  Gil gil;
  if (!callback_enter(thread, &gil)) return;
  if (patch_refresh()) signals_reclaim();
  if (!foreign->is_light) {
    foreign->inspected = true;
    inspection_request_backward(thread);
    PyObject *has_workspace =
        callback("on_foreign_call", "sNNNN", Route_names[foreign->route], foreign->as_python(call, foreign->source),
                 operands_as_python(&call->inputs), PyBool_FromLong(call->inputs.is_incomplete),
                 PyBool_FromLong(threads_busy(thread)));
    foreign->replayed = has_workspace && has_workspace != Py_None;
    if (has_workspace == Py_True) note_workspace(call);
    Py_XDECREF(has_workspace);
  }
  callback_leave(thread, gil);
}
