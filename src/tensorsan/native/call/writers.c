#include "call/writers.h"

#include "base/pages.h"
#include "call/operands.h"
#include "memory/arena.h"

static void mark_raced(Operands written, Operands watched) {
  FOR_OPERANDS (writer, &written) {
    if (!writer->may_write || !writer->block.block) continue;
    FOR_OPERANDS (operand, &watched)
      if (operand->block.block == writer->block.block) operand->is_raced = true;
  }
}

/* Other threads' lists are read without a lock. They are never unmapped, and a stale entry only adds a doubt. The count
 * is read first, because a list grows before its count does. */
static Operands inputs_of_other(const Call *call) {
  int count = __atomic_load_n(&call->inputs.count, __ATOMIC_ACQUIRE);
  return (Operands){.count = count, .items = __atomic_load_n(&call->inputs.items, __ATOMIC_ACQUIRE)};
}

#define FOR_OTHERS_CALLS(call, own)                                 \
  for (Thread *other = threads_first(); other; other = other->next) \
    for (Call *call = other->stack, *end = call + (other == (own) ? 0 : other->depth); call < end; call++)

void writers_announce(const Thread *thread, const Call *call) {
  if (!threads_are_many) return;
  bool writes = false;
  FOR_OPERANDS (operand, &call->inputs) writes |= operand->may_write;
  if (!writes) return;
  atomic_thread_fence(memory_order_seq_cst); /* Of this and `writers_look`, at least one sees the other. */
  FOR_OTHERS_CALLS (others_call, thread)
    if (others_call->kind == CALL_FOREIGN) mark_raced(call->inputs, inputs_of_other(others_call));
}

void writers_look(const Thread *thread, const Call *call) {
  if (!threads_are_many) return;
  atomic_thread_fence(memory_order_seq_cst);
  FOR_OTHERS_CALLS (others_call, thread) mark_raced(inputs_of_other(others_call), call->inputs);
}

Writers writers_of(const Operand *operand) {
  const Block *block = operand->block.block;
  if (operand->is_raced || (block && block->reach.has_unseen_writers)) return WRITERS_SEEN;
  if (!block && pages_are_shared(operand->view.base)) return WRITERS_POSSIBLE;
  bool is_open_to_python = !block || block_is_seen_by_numpy(block);
  return is_open_to_python && python_has_other_threads() ? WRITERS_POSSIBLE : WRITERS_NONE;
}
