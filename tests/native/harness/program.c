/* Does for made-up tensors and calls what intercept/ does for real ones. */
#include "detect/mutation/saved.h"
#include "harness.h"
#include "pipeline/foreign_call.h"
#include "pipeline/operator_call.h"

#define MAX_ARGUMENTS 8

static Tensor *copy_of(const Tensor *tensor) { return memcpy(malloc(sizeof *tensor), tensor, sizeof *tensor); }

Tensor *tensor_over(void *data, size_t bytes, const DType *dtype) {
  Storage *storage = malloc(sizeof *storage);
  *storage = (Storage){data, bytes};
  int64_t size = (int64_t)(bytes / dtype->itemsize);
  return detached(
      &(Tensor){.storage = storage, .ndim = 1, .size = size, .stride = 1, .dtype = dtype, .device = DEVICE_HOST});
}

static Tensor *allocate(const DType *dtype, int64_t count) {
  size_t bytes = (size_t)count * dtype->itemsize;
  void *data = block_make((Request){.size = bytes, .alignment = 64}, FOR_TORCH);
  EXPECT(data);
  return tensor_over(data, bytes, dtype);
}

Tensor *tensor_new(const DType *dtype, int64_t count) {
  Tensor *tensor = allocate(dtype, count);
  memset(tensor->storage->data, 0, tensor->storage->bytes);
  return tensor;
}

Tensor *tensor_empty(const DType *dtype, int64_t count) {
  DEFINE_OPERATOR(empty, OPERATOR_EMPTY, USE_METADATA);
  Running running = {0};
  operator_begin(&running, &empty, (Tensor *[]){NULL});
  running.result = allocate(dtype, count);
  running_end(&running);
  return running.result;
}

Tensor *slice(const Tensor *tensor, int64_t start, int64_t count, int64_t step) {
  Tensor *part = copy_of(tensor);
  part->offset += start * part->stride;
  part->size = count;
  part->stride *= step;
  return part;
}

Tensor *detached(const Tensor *tensor) {
  Tensor *alias = copy_of(tensor);
  alias->version = calloc(1, sizeof *alias->version);
  return alias;
}

Tensor *tensor_escape(const Tensor *tensor, Escape how) {
  Block *block = block_under(tensor);
  View view = view_of(tensor);
  block->reach.address_pending |= how == ESCAPE_ADDRESS;
  block->reach.shared_with_numpy |= how == ESCAPE_NUMPY;
  block_escape(thread_current(), block, &view, how, how == ESCAPE_ADDRESS ? "data_ptr" : "numpy");
  Tensor *address = copy_of(tensor);
  address->is_address = true;
  return address;
}

void fill(float *data, int64_t count, float value) {
  for (int64_t i = 0; i < count; i++) data[i] = value;
}

void operator_begin(Running *running, const Operator *op, Tensor *const *tensors) {
  Value values[MAX_ARGUMENTS];
  Values inputs = {values, values};
  for (int i = 0; tensors[i]; i++, inputs.end++) values[i] = boxed(tensors[i]);
  Thread *thread = thread_current();
  CallKind kind = op->flags & OPERATOR_FOREIGN ? CALL_FOREIGN : CALL_OPERATOR;
  Call *call = running->call = call_push(thread, kind, running, op->name, frame_current());
  call->op = op;
  if (kind == CALL_OPERATOR) return operator_call_start(thread, call, inputs);
  foreign_open(call, ROUTE_OPERATOR);
  operands_list_inputs(call, inputs);
  foreign_call_start(thread, call);
}

void foreign_begin(Running *running, const char *name, Tensor *const *tensors) {
  Thread *thread = thread_current();
  Call *call = running->call = call_push(thread, CALL_FOREIGN, running, name, frame_current());
  foreign_open(call, ROUTE_EXTENSION);
  for (int i = 0; tensors[i]; i++) {
    View view = view_of(tensors[i]);
    if (tensors[i]->is_address)
      operands_add_view(&call->inputs, &view, tensors[i]->device, FORM_ADDRESS, i);
    else
      operands_add_tensor(&call->inputs, tensors[i], i);
  }
  foreign_call_start(thread, call);
}

void running_end(Running *running) {
  Thread *thread = thread_current();
  Call *call = running->call;
  Value result = boxed(running->result);
  Values outputs = {&result, &result + (running->result != NULL)};
  if (call->kind == CALL_OPERATOR) {
    operator_call_end(thread, call, outputs);
  } else {
    operands_list_outputs(call, outputs);
    foreign_of(call)->raised = answers.is_raising;
    foreign_of(call)->returned_nothing = !running->result && !foreign_of(call)->returned_float;
    foreign_call_end(thread, call, NULL);
  }
  call_pop(thread);
}

int64_t autograd_save(const Tensor *tensor) {
  static _Thread_local int64_t next_node;
  Operand saved;
  EXPECT(operand_of_tensor(&saved, tensor, USE_READ));
  int64_t node = next_node++;
  saved_note(thread_current(), &saved, (uint64_t)next_node);
  return node;
}

void autograd_unpack(const char *node, int64_t number, const Tensor *tensor) {
  Thread *thread = thread_current();
  Call *call = call_push(thread, CALL_NODE, node, node, frame_current());
  call->sequence = number;
  saved_unpack(thread, call, tensor, false);
  call_pop(thread);
}
