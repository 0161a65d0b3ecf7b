#include <Python.h>

#include "call/again.h"

#include "call/foreign.h"
#include "context/callback.h"
#include "os/confine.h"

/* torch has dropped an operator's boxed arguments by now. Those of `torch.ops.x.y(...)` are still in its frame. */
static PyObject *origin_in_frame(void) {
  const Site *site = site_at(frame_current());
  if (!site || !strstr(site->file, "/torch/_ops.py")) return NULL;
  if (strcmp(site->function, "__call__") && strcmp(site->function, "redispatch")) return NULL;
  PyObject *variables = PyEval_GetLocals();
  if (!variables) return NULL;
  return Py_BuildValue("NNN", PyMapping_GetItemString(variables, "self"), PyMapping_GetItemString(variables, "args"),
                       PyMapping_GetItemString(variables, "kwargs"));
}

void call_again(Thread *thread, const Call *call, void (*ready)(void)) {
  Gil gil;
  if (!callback_enter(thread, &gil)) return;
  PyErr_Clear();
  PyGC_Disable();
  confine_tolerate(true); /* What the program's fork handlers try says nothing about the call. */
  PyOS_BeforeFork();      /* It takes the locks that the next call releases. */
  PyOS_AfterFork_Child();
  confine_tolerate(false);
  PyEval_SetTrace(NULL, NULL); /* A debugger must not stop here. */

  const ForeignCall *foreign = foreign_of(call);
  PyObject *origin = call->op ? origin_in_frame() : foreign->as_python(call, foreign->source);
  PyObject *function, *args, *kwargs;
  if (!origin || !PyArg_ParseTuple(origin, "OO!O!", &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs)) return;
  ready();
  PyObject_Call(function, args, kwargs);
}
