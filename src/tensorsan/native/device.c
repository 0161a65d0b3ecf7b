/* Translates between the core's calls and tensors and a device back end's plain structs. */
#include "device.h"

#include "callback.h"
#include "addresses.h"
#include "copies.h"
#include "events.h"
#include "metadata.h"
#include "patch.h"
#include "saved.h"
#include "signals.h"
#include "torch_state.h"
#include "verdict.h"

#define MAX_TENSORS 48
#define MAX_NUMBERS 128
#define MAX_DEPTH 3
#define FIRST_CALLS 64

const DeviceBackend *device;

static struct {
  uint64_t required, allowed;
  size_t device; /* The offset of a TensorImpl's optional<Device>. */
} keys;

bool device_attach(PyObject *backend, uint64_t required_keys, uint64_t allowed_keys, size_t device_offset) {
  keys.required = required_keys, keys.allowed = allowed_keys, keys.device = device_offset;
  return (device = PyCapsule_GetPointer(backend, "tensorsan.DeviceBackend"));
}

int device_read(const TensorImpl *tensor, View *view) {
  if (!device || tensor_read_with_keys(tensor, view, keys.required, keys.allowed) != TENSOR_PLAIN) return DEVICE_HOST;
  return ((const int8_t *)tensor)[keys.device + 1];
}

/* ---- torch's own operators ---- */

static const DeviceRole roles[] = {
    [USE_METADATA] = ROLE_METADATA,   [USE_UNKNOWN] = ROLE_OPAQUE, [USE_READ] = ROLE_READ,
    [USE_SELECT] = ROLE_MOVE,         [USE_MOVE] = ROLE_MOVE,      [USE_PATCH] = ROLE_PATCH,
    [USE_OVERWRITE] = ROLE_OVERWRITE, [USE_UPDATE] = ROLE_UPDATE,  [USE_ACCUMULATE] = ROLE_ACCUMULATE,
};

typedef struct {
  DeviceCall call;
  DeviceTensor tensors[MAX_TENSORS];
  int64_t numbers[MAX_NUMBERS];
  bool on_device, all_plain;
  /* Gets each full batch of tensors. If NULL, those that do not fit are left out. */
  void (*deliver)(const DeviceCall *);
} Gathered;

static void begin(Gathered *gathered, Call *call, void (*deliver)(const DeviceCall *)) {
  gathered->call = (DeviceCall){.name = call->name, .tensors = gathered->tensors, .numbers = gathered->numbers};
  gathered->on_device = false, gathered->all_plain = true, gathered->deliver = deliver;
}

static void flush(Gathered *gathered, Call *call) {
  if (gathered->on_device) gathered->call.site = call_site(call), gathered->deliver(&gathered->call);
  gathered->call.tensor_count = 0;
}

static DeviceTensor *next_tensor(Gathered *gathered, Call *call) {
  if (gathered->call.tensor_count == MAX_TENSORS && gathered->deliver) flush(gathered, call);
  if (gathered->call.tensor_count < MAX_TENSORS) return &gathered->tensors[gathered->call.tensor_count];
  gathered->call.is_incomplete = true;
  return NULL;
}

static void follow_copies(Call *call, const DeviceTensor *tensor) {
  Thread *thread = thread_current();
  bool is_from_python = call == thread->stack || call[-1].frame != call->frame;
  if (tensor->role >= ROLE_OVERWRITE) copy_written_on_device(thread, call, &tensor->view);
  if (!tensor->position) call->device_source = tensor->view.base;
  if (tensor->position < 0 && call->operator->flags & OPERATOR_MAY_COPY && is_from_python && call->device_source &&
      call->device_source != tensor->view.base)
    copy_made_on_device(thread, call, &tensor->view, tensor->device);
}

/* A write through `.data` does not reach the version counter. That is rare enough to be worth two waits. */
static void watch_saved(Call *call, const TensorImpl *impl, const DeviceTensor *tensor) {
  if (tensor->role < ROLE_OVERWRITE || call->saved_device != DEVICE_HOST ||
      !saved_is_hidden_from(impl, &tensor->view) || !device->wait(tensor->device))
    return;
  saved_seal_if_hidden(impl, &tensor->view);
  call->saved_device = tensor->device, call->saved_on_device = tensor->view;
}

/* Returns it if it is on a device and its metadata is bad. */
static const DeviceTensor *add_tensor(Gathered *gathered, Call *call, const TensorImpl *impl, int position, int item,
                                      DeviceRole role) {
  DeviceTensor *tensor = next_tensor(gathered, call);
  if (!tensor) return NULL;
  tensor->device = device_read(impl, &tensor->view);
  TensorKind kind = tensor->device == DEVICE_HOST ? tensor_read(impl, &tensor->view) : TENSOR_PLAIN;
  gathered->all_plain &= kind != TENSOR_OTHER;
  if (kind != TENSOR_PLAIN) return NULL;
  tensor->position = position, tensor->item = item, tensor->role = role, tensor->is_address = false;
  tensor->name = operator_argument_name(call->operator, position);
  if (!view_fits(&tensor->view)) return tensor->device == DEVICE_HOST ? NULL : tensor;
  gathered->on_device |= tensor->device != DEVICE_HOST;
  if (tensor->device != DEVICE_HOST && call->kind == CALL_OPERATOR)
    follow_copies(call, tensor), watch_saved(call, impl, tensor);
  gathered->call.tensor_count++;
  return NULL;
}

static void add_number(Gathered *gathered, int64_t number) {
  if (gathered->call.number_count < MAX_NUMBERS) gathered->numbers[gathered->call.number_count++] = number;
}

static void report_result(const DeviceTensor *result) {
  if (event_begin("metadata", NULL)) {
    event_view("view", &result->view);
    json_flag("result", true);
    json_number("device", result->device);
    event_end();
  }
  verdict_error();
}

/* Returns whether any has bad metadata. */
static bool add_inputs(Gathered *gathered, Call *call, Values inputs) {
  bool is_foreign = call->kind == CALL_FOREIGN, any_broken = false;
  for (const Value *value = inputs.start; value < inputs.end; value++) {
    Values items = is_foreign ? value_items(value) : (Values){value, value + 1};
    for (const Value *item = items.start; item < items.end; item++)
      if (!is_foreign || item->tag == torch_layout.tag_int)
        add_number(gathered, item->tag == torch_layout.tag_int ? item->integer : 0);
  }
  for (int position = 0; position < inputs.end - inputs.start; position++) {
    Values items = value_items(&inputs.start[position]);
    for (const Value *item = items.start; item < items.end; item++) {
      if (!value_is_tensor(item)) continue;
      Use use = operator_use(call->operator, inputs, position);
      bool only_picks = use == USE_ACCUMULATE && !(call->operator->flags & OPERATOR_ADDS);
      DeviceRole role = only_picks ? ROLE_PATCH : roles[use];
      const DeviceTensor *broken = add_tensor(gathered, call, item->pointer, position, (int)(item - items.start), role);
      any_broken |= broken != NULL;
      if (broken && !is_foreign && use > USE_UNKNOWN)
        metadata_report(tensor_storage(item->pointer), &broken->view, use_writes(use), broken->device);
    }
  }
  return any_broken;
}

/* ---- foreign calls ---- */

/* After the first of them, and then ever more rarely, backward is searched for an extension's steps. */
static void note_foreign_call(const Gathered *gathered) {
  static _Atomic uint64_t calls;
  if (!gathered->on_device) return;
  if (gathered->call.is_incomplete)
    event_unchecked("some arguments of calls with tensors on a device", "the call has too many arguments");
  uint64_t count = ++calls;
  if (count <= FIRST_CALLS || !(count & (count - 1))) thread_current()->inspected_since_backward = true;
}

/* The ints that data_ptr() returned last. Their identity tells `x.data_ptr()` from `x[0].data_ptr()`. Needs the GIL. */
static struct {
  PyObject *number;
  View view;
  int device;
} addresses[32];
static size_t address_count;

void device_exposed(const TensorImpl *tensor, PyObject *number, const char *how) {
  View view;
  int index = device_read(tensor, &view);
  if (index == DEVICE_HOST || !view_fits(&view)) return;
  device->exposed(&view, site_of_user(frame_current()), how);
  if (!number) return;
  address_note_on_device(thread_current(), &view, number);
  __auto_type entry = &addresses[address_count++ % COUNT(addresses)];
  Py_XSETREF(entry->number, Py_NewRef(number));
  entry->view = view, entry->device = index;
}

void device_storage_exposed(char *address, const char *how) {
  if (device) device->exposed(&(View){.data = address, .base = address}, site_of_user(frame_current()), how);
}

static void add_integer(Gathered *gathered, Call *call, PyObject *number, int position) {
  int overflow;
  long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (value <= UINT32_MAX) return add_number(gathered, value);
  DeviceTensor *tensor = next_tensor(gathered, call);
  if (!tensor) return;
  *tensor =
      (DeviceTensor){.view = {.data = (char *)value}, .position = position, .role = ROLE_OPAQUE, .is_address = true};
  for (size_t i = 0; i < COUNT(addresses); i++)
    if (addresses[i].number == number) tensor->view = addresses[i].view, tensor->device = addresses[i].device;
  gathered->call.tensor_count++;
}

static const DeviceTensor *add_object(Gathered *gathered, Call *call, PyObject *object, int position, int depth) {
  if (tensor_of(object)) return add_tensor(gathered, call, tensor_of(object), position, 0, ROLE_OPAQUE);
  if (PyLong_CheckExact(object)) add_integer(gathered, call, object, position);
  const DeviceTensor *broken = NULL;
  if (!PyTuple_Check(object) && !PyList_Check(object)) return NULL;
  Py_ssize_t count = depth < MAX_DEPTH ? LESSER(Py_SIZE(object), MAX_NUMBERS) : 0;
  gathered->call.is_incomplete |= count < Py_SIZE(object);
  for (Py_ssize_t i = 0; !broken && i < count; i++)
    if (PySequence_Fast_GET_ITEM(object, i))
      broken = add_object(gathered, call, PySequence_Fast_GET_ITEM(object, i), position, depth + 1);
  return broken;
}

/* The back end may wait for the device, where a host function may be waiting for the GIL. */
void device_foreign_start(Call *call, const Invocation *invocation) {
  if (patch_refresh()) signals_reclaim(); /* Its library may be new, and must not launch unseen. */
  Gathered gathered;
  begin(&gathered, call, NULL);
  int position = 0;
  bool broken = false;
  for (; position < invocation->count; position++)
    broken |= add_object(&gathered, call, invocation->items[position], position, 0) != NULL;
  PyObject *name, *value;
  for (Py_ssize_t at = 0; invocation->keywords && PyDict_Next(invocation->keywords, &at, &name, &value);)
    broken |= add_object(&gathered, call, value, position++, 0) != NULL;
  call->given_broken_on_device = broken;
  note_foreign_call(&gathered);
  gathered.call.site = call_site(call);
  gathered.call.is_generated = site_is_in_compiled_code(call->frame);
  if (!device->foreign_start(call, &gathered.call)) return;
  Py_BEGIN_ALLOW_THREADS device->foreign_prepare();
  Py_END_ALLOW_THREADS
}

static DeviceOutcome outcome_of(PyObject *result) {
  if (!result) return (DeviceOutcome){.raised = true};
  PyObject *status = PyTuple_Check(result) && PyTuple_GET_SIZE(result) ? PyTuple_GET_ITEM(result, 0) : result;
  int overflow;
  long long value = PyLong_Check(status) ? PyLong_AsLongLongAndOverflow(status, &overflow) : 0;
  /* ctypes would make a result of whatever a void function leaves in the register, so a dropped one means nothing. */
  return (DeviceOutcome){
      false, site_discards_result(),
      status == Py_False || (value && status != Py_True) || PyUnicode_Check(status) || PyBytes_Check(status), value};
}

void device_foreign_end(Call *call, PyObject *result) {
  Gathered gathered;
  begin(&gathered, call, NULL);
  const DeviceTensor *broken =
      result && !call->given_broken_on_device ? add_object(&gathered, call, result, -1, 0) : NULL;
  DeviceOutcome outcome = device->has_open_failure() ? outcome_of(result) : (DeviceOutcome){0};
  PyThreadState *state = device->foreign_is_watched() ? PyEval_SaveThread() : NULL;
  device->foreign_end(call, &outcome);
  if (state) PyEval_RestoreThread(state);
  if (broken) report_result(broken);
}

/* ---- operators of both kinds ---- */

void device_operator_start(Call *call, Values inputs) {
  Gathered gathered;
  begin(&gathered, call, call->kind == CALL_FOREIGN ? NULL : device->operator_start);
  gathered.call.converts = call->operator->flags & OPERATOR_CONVERTS;
  call->given_broken_on_device = add_inputs(&gathered, call, inputs);
  if (call->kind == CALL_FOREIGN) {
    note_foreign_call(&gathered);
    gathered.call.site = call_site(call);
    if (device->foreign_start(call, &gathered.call)) device->foreign_prepare();
    return;
  }
  flush(&gathered, call);
  call->used_device = gathered.on_device;
  if (gathered.on_device) call->opaque = gathered.all_plain && !(call->operator->flags & OPERATOR_COMPOSITE);
}

void device_operator_end(Thread *thread, Call *call, Values outputs) {
  bool is_foreign = call->kind == CALL_FOREIGN;
  if (is_foreign) device->foreign_end(call, &(DeviceOutcome){.raised = device->is_unwinding()});
  if (call->saved_device != DEVICE_HOST && device->wait(call->saved_device))
    saved_recheck(&call->saved_on_device, call_site(call), call->name);
  Gathered gathered;
  begin(&gathered, call, device->operator_end);
  const Call *caller = call > thread->stack && call[-1].frame == call->frame ? call - 1 : NULL;
  gathered.call.is_empty = call->operator->flags & OPERATOR_EMPTY && !torch_fills_empty();
  gathered.call.is_own = !caller || call_is_foreign(caller);
  gathered.on_device = !is_foreign && call->used_device;
  for (const Value *output = outputs.start; output < outputs.end; output++) {
    Values items = value_items(output);
    for (const Value *item = items.start; item < items.end; item++) {
      const DeviceTensor *broken =
          value_is_tensor(item) ? add_tensor(&gathered, call, item->pointer, -1, 0, ROLE_OPAQUE) : NULL;
      if (broken && is_foreign && !call->given_broken_on_device) report_result(broken);
    }
  }
  if (!is_foreign) flush(&gathered, call);
}
