#include "device_flow.h"

#include "boundary.h"
#include "causes.h"
#include "device.h"

#define FOR_TENSORS(item, position, values)                                    \
  for (int position = 0; position < (values).end - (values).start; position++) \
    for (const Value *item = value_items(&(values).start[position]).start;     \
         item < value_items(&(values).start[position]).end; item++)            \
      if (value_is_tensor(item))

static atomic_bool has_marks;
/* Counts the foreign calls that were given device memory. Any of them may have overwritten any marked storage. */
static _Atomic uint64_t epoch;

static bool read_on_device(const TensorImpl *tensor, View *view) {
  return device_read(tensor, view) != DEVICE_HOST && view_fits(view) && view_numel(view);
}

static DeviceMark mark_of(const View *view) {
  DeviceMark mark = device->mark_of(view->base);
  if (mark.extent && (mark.epoch != epoch || (mark.extent == EXTENT_PART && !view_covers_storage(view))))
    mark.extent = EXTENT_UNKNOWN;
  if (mark.extent == EXTENT_PART && view_numel(view) == 1) mark.extent = EXTENT_ALL;
  return mark;
}

static void set_mark(const void *storage, DeviceMark mark) {
  mark.epoch = epoch;
  if (mark.extent) has_marks = true;
  device->set_mark(storage, mark);
}

static DeviceMark mark_found(Thread *thread, const DeviceUnwritten *found) {
  bool is_all = (int64_t)found->count >= view_numel(&found->view);
  return (DeviceMark){.origin = found->origin,
                      .cause = cause_on_device(thread, found),
                      .extent = is_all ? EXTENT_ALL : EXTENT_PART,
                      .is_finite = !found->view.dtype->float_size};
}

static void judge(Thread *thread, Harm harm, DeviceMark mark) {
  if (mark.cause) harm_judge(thread, harm, (Mark){mark.origin, mark.cause}, mark.extent, NULL, NULL);
}

void device_flow_check(Thread *thread, Harm harm, const TensorImpl *tensor) {
  View view;
  if (has_marks && read_on_device(tensor, &view)) judge(thread, harm, mark_of(&view));
}

/* How much of the result is bad, if that much of the argument is. */
static Extent extent_of_result(const Operator *operator, Values inputs, int position, DeviceMark mark) {
  unsigned flags = operator->flags;
  bool is_index = operator->positions >> position & 1;
  if (is_index) return flags & (OPERATOR_GATHERS | OPERATOR_CHOOSES) ? mark.extent : EXTENT_UNKNOWN;
  if (flags & (OPERATOR_CHOOSES | OPERATOR_BITWISE)) return EXTENT_UNKNOWN;
  /* Zero times an unwritten float may be a NaN. */
  if (mark.is_finite && flags & (OPERATOR_ZERO_WINS | OPERATOR_TRUE_WINS | OPERATOR_MIXES) &&
      !(mark.extent == EXTENT_ALL && flags & (OPERATOR_REDUCES | OPERATOR_MIXES)))
    return EXTENT_UNKNOWN;
  if (flags & (OPERATOR_POINTWISE | OPERATOR_REDUCES | OPERATOR_MIXES | OPERATOR_ADDS))
    return flags & OPERATOR_ADDS && position ? LESSER(mark.extent, EXTENT_PART) : mark.extent;
  if (flags & OPERATOR_GATHERS) return mark.extent == EXTENT_ALL ? EXTENT_ALL : EXTENT_UNKNOWN;
  Values items = value_items(&inputs.start[position]);
  if (flags & OPERATOR_REARRANGES) return items.end - items.start > 1 ? LESSER(mark.extent, EXTENT_PART) : mark.extent;
  return EXTENT_UNKNOWN;
}

/* Returns whether the trail ends in this operator. */
static bool check_harm(Thread *thread, const Operator *operator, int position, const View *view, DeviceMark mark,
                       bool is_unwritten) {
  bool is_index = operator->positions >> position & 1, is_mask = is_index && view->dtype->itemsize == 1;
  if (harm_is_under(FILE_FORMATS)) {
    if (!is_unwritten) judge(thread, HARM_FORMATTED, mark);
    return true;
  }
  if (operator->flags & OPERATOR_READS_OUT) return judge(thread, HARM_READ_OUT, mark), true;
  if (operator->flags & OPERATOR_SIZES && (operator->positions ? is_mask : !position)) judge(thread, HARM_SIZE, mark);
  /* The pattern is out of range as an index. */
  if (is_unwritten && is_index && !is_mask)
    harm_judge(thread, HARM_RAISED, (Mark){mark.origin, mark.cause}, EXTENT_PART, NULL, NULL);
  return false;
}

static void mark_written(const View *view, Use use, DeviceMark incoming) {
  DeviceMark own = device->mark_of(view->base);
  if ((use == USE_OVERWRITE || use == USE_UPDATE) && view_covers_storage(view)) return set_mark(view->base, incoming);
  if (incoming.extent) {
    incoming.extent = use == USE_PATCH ? EXTENT_UNKNOWN : LESSER(incoming.extent, EXTENT_PART);
    set_mark(view->base, incoming);
  } else if (own.extent) {
    own.extent = EXTENT_UNKNOWN;
    set_mark(view->base, own);
  }
}

void device_flow_start(Thread *thread, Call *call, Values inputs) {
  const Operator *operator = call->operator;
  DeviceUnwritten found;
  bool has_found = device->take_unwritten(&found);
  DeviceMark *result = &call->device_mark;
  result->extent = EXTENT_NONE;
  if ((!has_found && !has_marks) || operator->flags & OPERATOR_COMPOSITE) return;
  View view;
  FOR_TENSORS (item, position, inputs) {
    Use use = operator_use(operator, inputs, position);
    if (use == USE_METADATA || use == USE_OVERWRITE || !read_on_device(item->pointer, &view)) continue;
    bool is_unwritten = has_found && view_equal(&view, &found.view);
    DeviceMark mark = mark_of(&view);
    if (is_unwritten && mark.extent <= EXTENT_UNKNOWN)
      mark = mark_found(thread, &found);
    else
      is_unwritten = false;
    if (!mark.extent || check_harm(thread, operator, position, &view, mark, is_unwritten)) continue;
    mark.is_finite |= !view.dtype->float_size;
    mark.extent = extent_of_result(operator, inputs, position, mark);
    if (mark.extent > result->extent) *result = mark;
  }
  FOR_TENSORS (item, position, inputs) {
    Use use = operator_use(operator, inputs, position);
    if (use == USE_UNKNOWN) use = USE_PATCH; /* A collective, say. */
    if (use_writes(use) && read_on_device(item->pointer, &view)) mark_written(&view, use, *result);
  }
}

void device_flow_end(Call *call, Values outputs) {
  if (!call->device_mark.extent) return;
  View view;
  FOR_TENSORS (item, position, outputs) {
    if (read_on_device(item->pointer, &view)) {
      if (!device->mark_of(view.base).extent) mark_written(&view, USE_OVERWRITE, call->device_mark);
    } else if (call->operator->flags & OPERATOR_CONVERTS) {
      DeviceMark mark = call->device_mark;
      if (tensor_read(item->pointer, &view) == TENSOR_PLAIN) judge(thread_current(), HARM_EXPORTED, mark);
    }
  }
}

void device_flow_after_foreign_call(Thread *thread, const Call *call) {
  DeviceUnwritten found;
  FOR_ARGUMENTS (argument, &call->boundary->arguments)
    if (argument->on_device && has_marks) epoch++;
  if (!device->take_unwritten(&found) || !found.output) return;
  DeviceMark mark = mark_found(thread, &found);
  mark.extent = EXTENT_UNKNOWN;
  set_mark(found.output, mark);
}
