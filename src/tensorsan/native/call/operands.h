/* The one list of a call's operands. It is built once, and every detector and the device back end read it. */
#pragma once

#include "call/operand.h"
#include "context/tensors.h"
#include "context/threads.h"

/* Of a foreign call. An operator of torch's may have any number. */
#define MAX_FOREIGN_OPERANDS 64

/* For sets of a call's inputs. Only a generated kernel can have more than there are bits. */
static inline uint64_t input_bit(const Call *call, const Operand *input) {
  return input - call->inputs.items < MAX_FOREIGN_OPERANDS ? (uint64_t)1 << (input - call->inputs.items) : 0;
}
_Static_assert(MAX_FOREIGN_OPERANDS <= 64, "each input needs a bit");

#define FOR_OPERANDS(operand, list) \
  for (Operand *operand = (list)->items; operand < (list)->items + (list)->count; operand++)
#define FOR_HOST_OPERANDS(operand, list)                                       \
  for (Operand *operand = operands_next_on_host(list, (list)->items); operand; \
       operand = operands_next_on_host(list, operand + 1))

static inline Operand *operands_next_on_host(const Operands *list, Operand *from) {
  for (; from < list->items + list->count; from++)
    if (operand_is_on_host(from)) return from;
  return NULL;
}

static inline bool operands_have_host(const Operands *list) { return operands_next_on_host(list, list->items); }
bool operands_have_device(const Operands *list);

/* Lists the tensors among an operator's arguments, or among its results. */
void operands_list_inputs(Call *call, Values inputs);
void operands_list_outputs(Call *call, Values outputs);
/* Each adds one to a foreign call's list. NULL if it is full, or if the tensor is not plain. */
Operand *operands_add_view(Operands *list, const View *view, int device, Form form, int position);
Operand *operands_add_tensor(Operands *list, const TensorImpl *tensor, int position);
/* Adds a tensor that generated code may read and write. It may have any number. */
Operand *operands_add_generated(Operands *list, const TensorImpl *tensor, int position);
/* Describes a tensor that is in no list. False unless it is plain. */
bool operand_of_tensor(Operand *operand, const TensorImpl *tensor, Use use);

/* Whether its sizes or its elements must not be trusted. */
static inline bool operand_is_broken(const Operand *operand) {
  return operand->condition == OPERAND_MISFIT || (operand->condition != OPERAND_SOUND && view_numel(&operand->view));
}

/* Whether it has elements in host memory that may be read now. A foreign call may have freed them. */
bool operand_is_readable(const Operand *operand);
/* The first of an operator's operands that has memory outside the arena, or whose storage is released. Or NULL. */
const Operand *operands_first_outside(const Call *call);

/* A generated kernel is made from several lines. Reports then name the one that uses this input, if there is one. */
static inline void call_focus(Call *call, const Operand *input) {
  call->focus = call->is_generated && input ? input->position + 1 : 0;
}
