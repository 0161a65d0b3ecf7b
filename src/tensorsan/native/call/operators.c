#include <Python.h>

#include "call/operators.h"

#include "base/process.h"
#include "context/callback.h"
#include "context/tensors.h"

#define TABLE_SIZE 16384
#define WAYS 16

static const Operator *_Atomic table[TABLE_SIZE];
static atomic_bool any_awaited;

static bool read_description(Operator *op, PyObject *description) {
  PyObject *uses, *names;
  unsigned long long positions;
  if (!PyArg_ParseTuple(description, "IIiiKIO!O!", &op->flags, &op->numeric, &op->beta, &op->dim, &positions,
                        &op->returns, &PyBytes_Type, &uses, &PyTuple_Type, &names))
    return false;
  op->positions = positions;
  op->count = (int)MIN(MIN(PyBytes_GET_SIZE(uses), PyTuple_GET_SIZE(names)), MAX_OPERATOR_ARGUMENTS);
  memcpy(op->uses, PyBytes_AS_STRING(uses), (size_t)op->count);
  for (int i = 0; i < op->count; i++) {
    const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, i));
    op->argument_names[i] = name ? strdup(name) : NULL;
  }
  return true;
}

/* Either name is null if there was no memory for it. */
static Operator *new_operator(const void *schema, const char *name, const char *overload) {
  Operator *op = calloc(1, sizeof *op);
  if (op) *op = (Operator){.schema = schema, .name = strdup(name), .overload = strdup(overload)};
  return op;
}

static const Operator *describe(Thread *thread, const void *schema, const char *name, const char *overload) {
  Gil gil;
  /* A NaN may begin in the very first step of backward, so under `--nan` its operators cannot wait. */
  bool is_urgent = options.nan && thread->engine.key;
  if (!callback_enter(thread, &gil) && !(is_urgent && callback_enter_from_backward(thread, &gil))) return NULL;
  PyObject *description = callback("describe_operator", "ss", name, overload);
  Operator *op = new_operator(schema, name, overload);
  if (op)
    op->exists = op->name && op->overload && description && description != Py_None && read_description(op, description);
  Py_XDECREF(description);
  callback_leave(thread, gil);
  return op;
}

static bool is_stale(const Operator *op, const char *name, const char *overload) {
  /* A library can take its operators back, and another's schema may then get the address. */
  return op->exists && op->flags & OPERATOR_FOREIGN && (strcmp(op->name, name) || strcmp(op->overload, overload));
}

/* A GPU's backward thread cannot call Python, so it leaves the name for a thread that can. */
static void await_description(const Operator *_Atomic *slot, const void *schema, const char *name,
                              const char *overload) {
  Operator *awaited = new_operator(schema, name, overload);
  if (!awaited || !awaited->name || !awaited->overload) return;
  awaited->is_awaited = true;
  *slot = awaited;
  any_awaited = true;
}

static void describe_awaited(Thread *thread) {
  if (!frame_current() || !atomic_exchange(&any_awaited, false)) return;
  for (size_t i = 0; i < TABLE_SIZE; i++) {
    const Operator *op = table[i];
    const Operator *described = op && op->is_awaited ? describe(thread, op->schema, op->name, op->overload) : NULL;
    if (described) table[i] = described;
  }
}

const Operator *operator_find(Thread *thread, const void *schema) {
  const char *name = *(const char *const *)schema, *overload = FIELD_AT(const char *, schema, schema_overload);
  if (atomic_load_explicit(&any_awaited, memory_order_relaxed)) describe_awaited(thread);
  for (size_t way = 0, hash = mix_pointer(0, schema); way < WAYS; way++) {
    const Operator *_Atomic *slot = &table[(hash + way) % TABLE_SIZE];
    const Operator *known = atomic_load_explicit(slot, memory_order_acquire);
    if (known && known->schema != schema) continue;
    if (known && !known->is_awaited && !is_stale(known, name, overload)) return known->exists ? known : NULL;
    const Operator *op = describe(thread, schema, name, overload);
    if (op) {
      *slot = op;
      return op->exists ? op : NULL;
    }
    if (!known || !known->is_awaited) await_description(slot, schema, name, overload);
    unchecked("the first calls of some operators", "they came from a thread without Python, as in backward on a GPU");
    return NULL;
  }
  unchecked("some operators", "the program uses more than the table of operators holds");
  return NULL;
}
