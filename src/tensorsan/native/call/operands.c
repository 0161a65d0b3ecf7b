#include "call/operands.h"

#include "base/pages.h"
#include "base/process.h"
#include "call/operators.h"
#include "memory/arena.h"
#include "memory/unmapped.h"

/* Other threads read the list without a lock, so one that is outgrown is never unmapped. */
static bool grow(Operands *list) {
  int capacity = MAX(2 * list->capacity, MAX_FOREIGN_OPERANDS);
  Operand *items = pages_table((size_t)capacity * sizeof *items);
  if (!items) return false;
  if (list->count) memcpy(items, list->items, (size_t)list->count * sizeof *items);
  __atomic_store_n(&list->items, items, __ATOMIC_RELEASE);
  list->capacity = capacity;
  return true;
}

/* The place of the next operand, which others see after `append`. */
static Operand *next_place(Operands *list, bool is_foreign) {
  if (is_foreign && list->count == MAX_FOREIGN_OPERANDS)
    unchecked("some arguments of native calls", "only a call's first 64 tensors and addresses are followed");
  else if (list->count == list->capacity && !grow(list))
    unchecked("some arguments of operators and native calls", "memory was short");
  else
    return &list->items[list->count];
  list->is_incomplete = true;
  return NULL;
}

static Operand *append(Operands *list) {
  __atomic_store_n(&list->count, list->count + 1, __ATOMIC_RELEASE);
  return &list->items[list->count - 1];
}

static void clip_storage(Operand *operand) {
  const Block *block = operand->block.block;
  View *view = &operand->view;
  if (block) view->storage_bytes = MIN(view->storage_bytes, (size_t)(block_span(block).end - view->base));
}

static void find_block(Operand *operand) {
  const View *view = &operand->view;
  Block *block = arena_find_live(view->base);
  operand->block = block_ref(block);
  if (operand->condition == OPERAND_MISFIT) return;
  if (!block && arena_find(view->base)) operand->condition = OPERAND_DANGLES;
  /* An empty view reaches nothing, and may begin past the end, as `x[len(x):, 1]` does. */
  else if (block && view_span(view).end > block_span(block).end && view_numel(view))
    operand->condition = OPERAND_OVERREACHES;
  else
    clip_storage(operand);
}

/* Fills in what follows from `view` and `device`. */
static void describe(Operand *operand, const TensorImpl *tensor, Use use, int position, bool needs_block) {
  /* One by one, because clearing the struct first was a twentieth of the core's time. */
  operand->use = use;
  operand->form = FORM_TENSOR;
  operand->position = position;
  operand->item = 0;
  operand->name = NULL;
  operand->block = block_ref(NULL);
  operand->is_raced = operand->has_digest = operand->has_extent = operand->is_inferred = operand->is_whole_block =
      false;
  operand->object = NULL;
  operand->may_write = use_writes(use);
  operand->tensor = tensor;
  operand->storage = tensor ? tensor_storage(tensor) : NULL;
  operand->condition = view_fits(&operand->view) ? OPERAND_SOUND : OPERAND_MISFIT;
  if (needs_block && operand_is_on_host(operand)) find_block(operand);
}

static Span given_earlier(const Operand *operand) {
  const Block *block = operand->block.block;
  /* Once Python has had the address as a number, it may have stored it where we do not look. */
  bool is_unknown =
      !block || block->reach.address_taken_at || (block->reach.address_pending && operand->form != FORM_ADDRESS);
  return is_unknown ? view_storage(&operand->view) : block->reach.given;
}

static void describe_for_foreign_call(Operand *operand, Form form) {
  operand->form = form;
  operand->may_write = !operand_is_read_only(operand);
  operand->has_extent = form != FORM_ADDRESS;
  operand->given_earlier = given_earlier(operand);
  operand->address = operand->view.data;
  operand->word = operand->storage ? storage_data(operand->storage) : NULL;
  clip_storage(operand);
}

static Operand *add_tensor(Operands *list, const TensorImpl *tensor, Use use, int position, bool is_foreign,
                           bool needs_block) {
  Operand *operand = next_place(list, is_foreign);
  if (!operand) return NULL;
  TensorKind kind = tensor_read_anywhere(tensor, &operand->view, &operand->device);
  list->has_other_tensors |= kind == TENSOR_OTHER;
  if (kind != TENSOR_PLAIN) return NULL;
  describe(operand, tensor, use, position, needs_block);
  if (is_foreign) describe_for_foreign_call(operand, FORM_TENSOR);
  return append(list);
}

Operand *operands_add_tensor(Operands *list, const TensorImpl *tensor, int position) {
  return add_tensor(list, tensor, USE_UNKNOWN, position, true, true);
}

Operand *operands_add_generated(Operands *list, const TensorImpl *tensor, int position) {
  Operand *operand = add_tensor(list, tensor, USE_UPDATE, position, false, true);
  if (operand) describe_for_foreign_call(operand, FORM_TENSOR);
  return operand;
}

Operand *operands_add_view(Operands *list, const View *view, int device, Form form, int position) {
  Operand *operand = next_place(list, true);
  if (!operand) return NULL;
  operand->view = *view;
  operand->device = device;
  describe(operand, NULL, USE_UNKNOWN, position, true);
  describe_for_foreign_call(operand, form);
  return append(list);
}

bool operand_of_tensor(Operand *operand, const TensorImpl *tensor, Use use) {
  if (tensor_read_anywhere(tensor, &operand->view, &operand->device) != TENSOR_PLAIN) return false;
  describe(operand, tensor, use, 0, true);
  return true;
}

/* A convolution's backward needs the values of its input only for the weight's gradient, and the other way round.
 * `torch.nn.grad` passes unwritten memory for the other one. */
static bool gives_only_its_shape(const Operator *op, Values inputs, int position) {
  enum { INPUT = 1, WEIGHT = 2, OUTPUT_MASK = 10 };
  if (inputs.end - inputs.start <= OUTPUT_MASK || (position != INPUT && position != WEIGHT) ||
      strcmp(op->name, "aten::convolution_backward"))
    return false;
  Values wanted = value_items(&inputs.start[OUTPUT_MASK]);
  return wanted.end - wanted.start == 3 && !wanted.start[position == INPUT].truth;
}

static Use use_of(const Operator *op, Values inputs, int position) {
  Use use = position < op->count ? op->uses[position] : USE_UNKNOWN;
  /* It may still be copied, so it has to fit its storage. */
  if (use == USE_READ && gives_only_its_shape(op, inputs, position)) return USE_SELECT;
  bool has_beta = op->beta >= 0 && op->beta < inputs.end - inputs.start;
  if (position || !has_beta || !value_is_zero(&inputs.start[op->beta])) return use;
  return use == USE_UPDATE ? USE_OVERWRITE : use == USE_READ ? USE_METADATA : use;
}

void operands_list_inputs(Call *call, Values inputs) {
  const Operator *op = call->op;
  bool is_foreign = call->kind == CALL_FOREIGN;
  for (int position = 0; position < inputs.end - inputs.start; position++) {
    Values items = value_items(&inputs.start[position]);
    for (const Value *item = items.start; item < items.end; item++) {
      if (!value_is_tensor(item)) continue;
      Use use = use_of(op, inputs, position);
      /* Most operators only make views, and looking for a block would be most of their cost. */
      bool needs_block = use != USE_METADATA || op->flags & (OPERATOR_MAY_COPY | OPERATOR_GROWS);
      Operand *operand = add_tensor(&call->inputs, item->pointer, use, position, is_foreign, needs_block);
      if (!operand) continue;
      operand->item = (int)(item - items.start);
      operand->name = operator_argument_name(op, position);
      /* Schemas do not say that running statistics are written. */
      operand->may_write |= op->flags & OPERATOR_CHANGES_SAVED && use != USE_METADATA;
    }
  }
}

void operands_list_outputs(Call *call, Values outputs) {
  FOR_ITEMS (item, outputs)
    if (value_is_tensor(item))
      add_tensor(&call->outputs, item->pointer, USE_UNKNOWN, -1, call->kind == CALL_FOREIGN, true);
}

bool operands_have_device(const Operands *list) {
  FOR_OPERANDS (operand, list)
    if (!operand_is_on_host(operand) && operand->condition == OPERAND_SOUND) return true;
  return false;
}

bool operand_is_readable(const Operand *operand) {
  if (!operand_is_on_host(operand) || operand->condition != OPERAND_SOUND || !view_numel(&operand->view)) return false;
  if (operand->block.block) return block_if_live(operand->block);
  return pages_are_mapped(operand->view.base, operand->view.storage_bytes) &&
         !unmapped_is_held(view_span(&operand->view).end - 1);
}

const Operand *operands_first_outside(const Call *call) {
  if (call->kind != CALL_OPERATOR) return NULL;
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    bool is_misfit = operand->condition == OPERAND_MISFIT;
    bool is_released = is_misfit && !operand->view.storage_bytes;
    bool is_outside = !is_misfit && !operand->block.block && operand->view.base;
    if (operand->use == USE_METADATA ? is_released : is_outside) return operand;
  }
  return NULL;
}
