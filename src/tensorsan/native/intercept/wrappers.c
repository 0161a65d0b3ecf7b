#include <Python.h>

#include "intercept/wrappers.h"

#include "base/process.h"
#include "intercept/abi.h"
#include "log/verdict.h"
#include "os/patch.h"
#include "pipeline/blocks.h"

PyObject *(*around_hooks)(Invocation *invocation);
static Wrapper wrappers[THUNK_COUNT];
static size_t wrapper_count;

static void set_vector(Invocation *invocation, PyObject *const *items, size_t flagged_count, PyObject *names) {
  invocation->items = items;
  invocation->positional = (uint32_t)flagged_count; /* nanobind keeps a flag of its own beside Python's. */
  invocation->names = names;
  invocation->count = invocation->positional + (names ? PyTuple_GET_SIZE(names) : 0);
}

static void read_arguments(Invocation *invocation) {
  void **r = invocation->registers;
  CallStyle style = invocation->wrapper->style;
  int flags = style == STYLE_METHOD       ? invocation->wrapper->original.ml_flags
              : style == STYLE_CALL       ? METH_VARARGS | METH_KEYWORDS
              : style == STYLE_VECTORCALL ? METH_FASTCALL | METH_KEYWORDS
                                          : METH_NOARGS;
  if (flags & METH_FASTCALL) {
    r += !!(flags & METH_METHOD);
    set_vector(invocation, r[1], (size_t)r[2], flags & METH_KEYWORDS ? r[3] : NULL);
  } else if (flags & METH_VARARGS && r[1]) {
    set_vector(invocation, ((PyTupleObject *)r[1])->ob_item, (size_t)PyTuple_GET_SIZE(r[1]), NULL);
    invocation->keywords = flags & METH_KEYWORDS ? r[2] : NULL;
  } else if (flags & METH_O) {
    set_vector(invocation, (PyObject **)&r[1], 1, NULL);
  }
}

void *wrapper_enter(void *a, void *b, void *c, void *d, void *e, size_t index) {
  Thread *thread = thread_current();
  Invocation invocation = {.thread = thread, .wrapper = &wrappers[index], .self = a, .registers = {a, b, c, d, e}};
  if (!thread || thread->muted) return invoke(&invocation);
  read_arguments(&invocation);
  blocks_set_looking_thread(invocation.wrapper->hook->only_looks ? thread : NULL);
  PyObject *result = around_hooks ? around_hooks(&invocation) : invocation.wrapper->hook->run(&invocation);
  blocks_set_looking_thread(NULL);
  if (thread->pending && invocation.wrapper->style != STYLE_SET_ITEM) {
    PyObject *exception = verdict_settle(thread);
    if (!exception) return result;
    Py_CLEAR(result);
    PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_DECREF(exception);
  }
  return result;
}

PyObject *invocation_as_python(const Invocation *invocation) {
  const Wrapper *wrapper = invocation->wrapper;
  PyObject *args = PyTuple_New(invocation->positional);
  PyObject *kwargs = invocation->keywords ? PyDict_Copy(invocation->keywords) : PyDict_New();
  for (Py_ssize_t i = 0; args && kwargs && i < invocation->count; i++) {
    if (i < invocation->positional)
      PyTuple_SET_ITEM(args, i, Py_NewRef(invocation->items[i]));
    else
      PyDict_SetItem(kwargs, PyTuple_GET_ITEM(invocation->names, i - invocation->positional), invocation->items[i]);
  }
  PyTypeObject *defining_class = wrapper->original.ml_flags & METH_METHOD ? invocation->registers[1] : NULL;
  PyObject *function = wrapper->style == STYLE_METHOD
                           ? PyCMethod_New((PyMethodDef *)&wrapper->original, invocation->self, NULL, defining_class)
                           : Py_NewRef(invocation->self);
  return Py_BuildValue("NNN", function, args, kwargs);
}

static bool wrap_word(void **word, CallStyle style, int flags, const Hook *hook, const char *name) {
  if ((size_t)((char *)*word - abi_thunks) < THUNK_COUNT * THUNK_BYTES) return true;
  if (wrapper_count == THUNK_COUNT)
    unchecked("calls into some extensions", "the program has too many native functions");
  name = *word && wrapper_count < THUNK_COUNT ? strdup(name) : NULL;
  if (!name) return false;
  wrappers[wrapper_count] =
      (Wrapper){{name, (PyCFunction)*word, flags & ~(METH_STATIC | METH_CLASS), NULL}, style, hook};
  return patch_word(word, (void *)(abi_thunks + wrapper_count++ * THUNK_BYTES));
}

static bool wrap_method(PyMethodDef *method, const Hook *hook, const char *name) {
  return wrap_word((void **)&method->ml_meth, STYLE_METHOD, method->ml_flags, hook, name);
}

bool wrap_object(PyObject *target, const Hook *hook, const char *name) {
  PyTypeObject *type = Py_TYPE(target);
  /* Cython's functions begin like Python's own, unless they were built for the limited API. */
  bool from_cython =
      strstr(type->tp_name, "cython_function") && type->tp_basicsize > (Py_ssize_t)sizeof(PyCFunctionObject);
  if (PyCFunction_Check(target) || (from_cython && !strstr(type->tp_name, "limited")))
    return wrap_method(((PyCFunctionObject *)target)->m_ml, hook, name);
  if (type == &PyMethodDescr_Type || type == &PyClassMethodDescr_Type)
    return wrap_method(((PyMethodDescrObject *)target)->d_method, hook, name);
  if (type == &PyGetSetDescr_Type)
    return wrap_word((void **)&((PyGetSetDescrObject *)target)->d_getset->get, STYLE_GETTER, 0, hook, name);
  if (PyType_HasFeature(type, Py_TPFLAGS_HAVE_VECTORCALL) && !PyType_Check(target))
    return wrap_word((void **)((char *)target + type->tp_vectorcall_offset), STYLE_VECTORCALL, 0, hook, name);
  return false;
}

bool wrap_new(PyTypeObject *type, const Hook *hook, const char *name) {
  return wrap_word((void **)&type->tp_new, STYLE_CALL, 0, hook, name);
}

static void **slot_of(PyTypeObject *type, CallStyle style) {
  static void *none;
  if (style == STYLE_CALL) return (void **)&type->tp_call;
  return type->tp_as_mapping ? (void **)&type->tp_as_mapping->mp_ass_subscript : &none;
}

static void pass_to_subclasses(PyTypeObject *type, CallStyle style, void *original, void *thunk) {
  PyObject *subclasses = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", type);
  for (Py_ssize_t i = 0; subclasses && i < PyList_GET_SIZE(subclasses); i++) {
    PyTypeObject *subclass = (PyTypeObject *)PyList_GET_ITEM(subclasses, i);
    if (*slot_of(subclass, style) == original) patch_word(slot_of(subclass, style), thunk);
    pass_to_subclasses(subclass, style, original, thunk);
  }
  Py_XDECREF(subclasses);
}

bool wrap_slot(PyTypeObject *type, CallStyle style, const Hook *hook, const char *name) {
  void **slot = slot_of(type, style), *original = *slot;
  if (!wrap_word(slot, style, 0, hook, name)) return false;
  /* Classes that are defined later copy the function from its descriptors. */
  PyObject *key, *value;
  for (Py_ssize_t at = 0; type->tp_dict && PyDict_Next(type->tp_dict, &at, &key, &value);)
    if (Py_IS_TYPE(value, &PyWrapperDescr_Type) && ((PyWrapperDescrObject *)value)->d_wrapped == original)
      ((PyWrapperDescrObject *)value)->d_wrapped = *slot;
  pass_to_subclasses(type, style, original, *slot);
  PyErr_Clear();
  return true;
}
