#include "operators.h"

#include "arguments.h"
#include "callback.h"
#include "events.h"

#define TABLE_SIZE 16384
#define WAYS 16

static const Operator *_Atomic table[TABLE_SIZE];
static atomic_bool any_awaited;

static bool read_description(Operator *operator, PyObject *description) {
  PyObject *uses, *names;
  unsigned long long positions;
  if (!PyArg_ParseTuple(description, "IiiKO!O!", &operator->flags, &operator->beta, &operator->dim, &positions,
                        &PyBytes_Type, &uses, &PyTuple_Type, &names))
    return false;
  operator->positions = positions;
  operator->count = (int)LESSER(LESSER(PyBytes_GET_SIZE(uses), PyTuple_GET_SIZE(names)), MAX_OPERATOR_ARGUMENTS);
  memcpy(operator->uses, PyBytes_AS_STRING(uses), (size_t)operator->count);
  for (int i = 0; i < operator->count; i++) {
    const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, i));
    operator->argument_names[i] = name ? strdup(name) : NULL;
  }
  return true;
}

/* Either name is null if there was no memory for it. */
static Operator *new_operator(const void *schema, const char *name, const char *overload) {
  Operator *operator = calloc(1, sizeof *operator);
  if (operator) *operator = (Operator){.schema = schema, .name = strdup(name), .overload = strdup(overload)};
  return operator;
}

static const Operator *describe(Thread *thread, const void *schema, const char *name, const char *overload) {
  PyGILState_STATE gil;
  if (!callback_enter(thread, &gil)) return NULL;
  PyObject *description = callback("describe_operator", "ss", name, overload);
  Operator *operator = new_operator(schema, name, overload);
  if (operator)
    operator->exists = operator->name && operator->overload && description && description != Py_None &&
                       read_description(operator, description);
  Py_XDECREF(description);
  callback_leave(thread, gil);
  return operator;
}

static bool is_stale(const Operator *operator, const char *name, const char *overload) {
  /* A library can take its operators back, and another's schema may then get the address. */
  return operator->exists && operator->flags & OPERATOR_FOREIGN &&
         (strcmp(operator->name, name) || strcmp(operator->overload, overload));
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
    const Operator *operator = table[i];
    if (operator && operator->is_awaited &&
        (operator = describe(thread, operator->schema, operator->name, operator->overload)))
      table[i] = operator;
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
    const Operator *operator = describe(thread, schema, name, overload);
    if (operator) {
      *slot = operator;
      return operator->exists ? operator : NULL;
    }
    if (!known || !known->is_awaited) await_description(slot, schema, name, overload);
    event_unchecked("the first calls of some operators",
                    "they came from a thread without Python, as in backward on a GPU");
    return NULL;
  }
  event_unchecked("some operators", "the program uses more than the table of operators holds");
  return NULL;
}

static PyObject *value_as_python(const Value *value) {
  View view;
  if (value->tag == torch_layout.tag_list) return values_as_python(value_items(value));
  if (value->tag == torch_layout.tag_int) return PyLong_FromLongLong(value->integer);
  if (value->tag == torch_layout.tag_double) return PyFloat_FromDouble(value->real);
  if (value->tag == torch_layout.tag_bool) return PyBool_FromLong(value->truth);
  if (value_is_tensor(value) && tensor_read(value->pointer, &view) == TENSOR_PLAIN && view_fits(&view))
    return view_as_python(&view);
  Py_RETURN_NONE;
}

PyObject *values_as_python(Values values) {
  PyObject *list = PyList_New(0);
  for (const Value *value = values.start; list && value < values.end; value++) {
    PyObject *item = value_as_python(value);
    if (!item || PyList_Append(list, item)) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

static uint64_t layout_hash(uint64_t hash, Values values) {
  View view;
  for (const Value *value = values.start; value < values.end; value++)
    if (value->tag == torch_layout.tag_list)
      hash = layout_hash(hash, value_items(value));
    else if (value_is_tensor(value) && tensor_read(value->pointer, &view) == TENSOR_PLAIN)
      hash = mix(hash, view_layout_hash(&view));
  return hash;
}

void operator_apply_rule(Thread *thread, const Operator *operator, Values inputs) {
  uint64_t hash = operator->flags & OPERATOR_LAYOUT_RULE ? layout_hash(1, inputs) : 0;
  uint64_t *cleared = &((Operator *)operator)->layouts[hash % COUNT(operator->layouts)];
  PyGILState_STATE gil;
  if ((hash && *cleared == hash) || !callback_enter(thread, &gil)) return;
  PyObject *found = callback("on_operator", "ssN", operator->name, operator->overload, values_as_python(inputs));
  if (found != Py_True) *cleared = hash;
  Py_XDECREF(found);
  callback_leave(thread, gil);
}
