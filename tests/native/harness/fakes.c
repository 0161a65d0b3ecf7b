#include "fakes.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/process.h"
#include "call/addresses.h"
#include "call/again.h"
#include "call/as_python.h"
#include "call/foreign.h"
#include "context/callback.h"
#include "context/torch_state.h"
#include "log/events.h"
#include "log/verdict.h"
#include "os/signals.h"
#include "pipeline/device_calls.h"
#include "pipeline/inspection.h"

Answers answers;

/* ---- frames and sites ---- */

static _Thread_local const Site *own_site;

void frame_move_to(const Site *site) { own_site = site; }
PyThreadState *python_thread_state(void) { return (PyThreadState *)frame_current(); }
bool python_has_other_threads(void) { return answers.has_other_threads; }
Frame frame_of(PyThreadState *state) { return state; }
Frame frame_current(void) { return own_site ? &own_site : NULL; }
Frame frame_caller(Frame frame UNUSED) { return NULL; }
const Site *site_at(Frame frame) { return frame ? *(const Site *const *)frame : NULL; }
const Site *site_of_user(Frame innermost) { return site_at(innermost); }
bool site_discards_result(void) { return false; }
bool site_is_in_compiled_code(Frame innermost UNUSED) { return false; }
void sites_unlock(void) {}

int sites_of_stack(Frame innermost, const Site **stack, int most UNUSED) {
  *stack = site_at(innermost);
  return innermost != NULL;
}

int sites_of_packages(Frame innermost UNUSED, const Site **stack UNUSED, int most UNUSED) { return 0; }
int sites_focus(const Site **stack UNUSED, int count, int most UNUSED, int argument UNUSED) { return count; }

/* ---- torch ---- */

TorchLayout torch_layout = {
    .tensor_storage = offsetof(Tensor, storage),
    .tensor_version = offsetof(Tensor, version),
    .tensor_sizes = offsetof(Tensor, ndim),
    .tensor_offset = offsetof(Tensor, offset),
    .storage_data = offsetof(Storage, data),
    .storage_bytes = offsetof(Storage, bytes),
    .tag_tensor = TAG_TENSOR,
    .tag_list = TAG_LIST,
    .tag_int = TAG_INT,
    .tag_double = TAG_DOUBLE,
    .tag_bool = TAG_BOOL,
};

View view_of(const Tensor *tensor) {
  View view = view_of_elements(tensor->storage->data, tensor->storage->bytes, tensor->dtype);
  view.data = (char *)((intptr_t)view.base + tensor->offset * view.strides[0]);
  view.sizes[0] = tensor->size;
  view.strides[0] *= tensor->stride;
  return view;
}

TensorKind tensor_read_anywhere(const TensorImpl *tensor, View *view, int *device) {
  if (!tensor) return TENSOR_UNDEFINED;
  if (tensor->is_sparse) return TENSOR_OTHER;
  *view = view_of(tensor);
  *device = tensor->device;
  return TENSOR_PLAIN;
}

bool tensor_read(const TensorImpl *tensor, View *view) {
  int device;
  return tensor_read_anywhere(tensor, view, &device) == TENSOR_PLAIN && device == DEVICE_HOST;
}

int64_t *tensor_strides(const TensorImpl *tensor) { return (int64_t *)&tensor->stride; }

bool torch_is_raising(void) { return answers.is_raising; }
bool torch_fills_empty(void) { return answers.fills_empty; }
bool torch_is_recomputing(void) { return false; }
bool torch_requires_grad(const TensorImpl *tensor UNUSED) { return false; }
bool torch_is_updating_parameter(const TensorImpl *tensor UNUSED) { return false; }

/* ---- Python's side of tensorsan ---- */

void inspect_call(Thread *thread UNUSED, Call *call) {
  foreign_of(call)->inspected = !options.light;
  foreign_of(call)->replayed = answers.replays;
}

long callback_ask(Thread *thread UNUSED, long otherwise, const char *name, const char *format UNUSED, ...) {
  return strcmp(name, "on_saved_changed") ? otherwise : answers.step_verdict;
}

char *callback_ask_text(Thread *thread UNUSED, const char *name UNUSED, const char *format UNUSED, ...) { return NULL; }
PyObject *values_as_python_anywhere(const Values *values UNUSED) { abort(); }

bool callback_find_buffer(Thread *thread UNUSED, PyObject *object UNUSED, Span *memory, const char **type) {
  *memory = answers.buffer;
  *type = "bytearray";
  return true;
}

void call_again(Thread *thread UNUSED, const Call *call UNUSED, void (*ready)(void) UNUSED) {}
void callback_exit_at_next_object(void) {}
const View *address_find_truncated(const char *address UNUSED, const Site **escaped UNUSED) { return NULL; }

/* ---- the verdict: the program goes on after anything but a hardware fault ---- */

void verdict_report(const Schema *schema, void *evidence, uint64_t variant) { event_log(schema, evidence, variant); }
bool verdict_is_stopping(void) { return false; }
bool verdict_resume(Thread *owner UNUSED, char *address UNUSED, bool is_write UNUSED) { return false; }
bool verdict_has_resumed_write(const struct Block *block UNUSED) { return false; }
void verdict_stop(Thread *owner UNUSED) { _exit(EXIT_FINDINGS); }

/* ---- signals: the program has no handler of its own ---- */

void signals_install(SignalHandler handler, void (*last_act)(void) UNUSED) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL);
}

bool signals_may_recover(int number UNUSED) { return false; }
bool signals_pass_on(Passing passing UNUSED) { return false; }
const Passing *signals_unfinished(void) { return NULL; }
void signals_default(int number UNUSED) { abort(); }

/* ---- there is no device back end ---- */

void device_operator_start(Call *call UNUSED, Values inputs UNUSED) { abort(); }
void device_operator_end(Thread *thread UNUSED, Call *call UNUSED, Values outputs UNUSED) { abort(); }
void device_foreign_start(Thread *thread UNUSED, Call *call UNUSED) { abort(); }
void device_foreign_end(Call *call UNUSED, PyObject *result UNUSED) { abort(); }
