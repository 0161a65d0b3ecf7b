#include "arguments.h"

#include "events.h"

static const char *const route_names[] = {"tensor", "array", "dlpack", "address"};

static Span handed_earlier(const Block *block, const View *view, Route route) {
  /* An address that Python holds may have been stored where we do not look. */
  bool is_unknown = !block || block->life.address_taken_at || (block->life.address_pending && route != ROUTE_ADDRESS);
  return is_unknown ? view_storage(view) : block->life.handed;
}

Argument *arguments_add(Arguments *arguments, const View *view, Route route, int position) {
  if (arguments->count == MAX_ARGUMENTS) {
    arguments->incomplete = true;
    event_unchecked("some arguments of native calls", "only a call's first 64 tensors and addresses are followed");
    return NULL;
  }
  Argument *argument = &arguments->items[arguments->count++];
  Block *block = arena_find_live(view->base);
  *argument = (Argument){*view, block_ref(block), route, position, .address = view->data};
  argument->declared = route != ROUTE_ADDRESS;
  argument->handed = handed_earlier(block, view, route);
  /* A storage that borrows from a block may claim more than the block has. */
  bool dangles = block ? view_span(view).end > block->data + block->size : arena_find(view->base) != NULL;
  argument->broken = !view_fits(view) || (dangles && view_numel(view));
  if (block && view->base + view->storage_bytes > block->data + block->size)
    argument->view.storage_bytes = (size_t)(block->data + block->size - view->base);
  return argument;
}

Argument *arguments_add_tensor(Arguments *arguments, const TensorImpl *tensor, int position) {
  View view;
  if (tensor_read(tensor, &view) != TENSOR_PLAIN) return NULL;
  Argument *argument = arguments_add(arguments, &view, ROUTE_TENSOR, position);
  if (argument) argument->word = storage_data(argument->storage = tensor_storage(tensor));
  return argument;
}

bool argument_is_readable(const Argument *argument) {
  if (argument->broken || !view_numel(&argument->view)) return false;
  return argument->block.block ? block_if_live(argument->block) != NULL
                               : pages_are_mapped(argument->view.base, argument->view.storage_bytes);
}

void event_argument(const char *key, const Argument *argument) {
  json_open(key, '{');
  json_number("position", argument->position);
  json_text("route", route_names[argument->route]);
  json_flag("declared", argument->declared);
  json_flag("vague", argument->vague);
  json_flag("read_only", argument->read_only);
  event_view("view", &argument->view);
  json_close('}');
}

void event_arguments(const Arguments *arguments) {
  json_open("arguments", '[');
  FOR_ARGUMENTS (argument, arguments)
    if (!argument->on_device) event_argument(NULL, argument);
  json_close(']');
}

static PyObject *numbers_as_python(const int64_t *numbers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, PyLong_FromLongLong(numbers[i]));
  return tuple;
}

#define ADDRESS(pointer) ((unsigned long long)(uintptr_t)(pointer))

PyObject *view_as_python(const View *view) {
  return Py_BuildValue("{sKsKsnsssIsNsN}", "data", ADDRESS(view->data), "base", ADDRESS(view->base), "storage_bytes",
                       (Py_ssize_t)view->storage_bytes, "dtype", view->dtype->name, "itemsize", view->dtype->itemsize,
                       "sizes", numbers_as_python(view->sizes, view->ndim), "strides",
                       numbers_as_python(view->strides, view->ndim));
}

PyObject *arguments_as_python(const Arguments *arguments) {
  PyObject *list = PyList_New(arguments->count);
  for (int i = 0; list && i < arguments->count; i++) {
    const Argument *argument = &arguments->items[i];
    const Block *block = argument->block.block;
    PyObject *item = Py_BuildValue(
        "{sNsNsssisNsNsNsKsKsOsIsNsNsN}", "on_device", PyBool_FromLong(argument->on_device), "view",
        view_as_python(&argument->view), "route", route_names[argument->route], "position", argument->position, "vague",
        PyBool_FromLong(argument->vague), "read_only", PyBool_FromLong(argument->read_only), "broken",
        PyBool_FromLong(argument->broken), "address", ADDRESS(argument->address), "word", ADDRESS(argument->word),
        "object", argument->object ? argument->object : Py_None, "generation", argument->block.generation, "from_torch",
        PyBool_FromLong(block ? block->life.seen_by_torch : argument->route != ROUTE_ARRAY), "declared",
        PyBool_FromLong(argument->declared), "was_handed", PyBool_FromLong(span_bytes(argument->handed) > 0));
    if (item)
      PyList_SET_ITEM(list, i, item);
    else
      Py_CLEAR(list);
  }
  return list;
}
