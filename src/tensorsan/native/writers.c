#include "writers.h"

#include "boundary.h"

/* Other threads' stacks are read without a lock. They are never unmapped, and a stale entry only adds a doubt. */
#define FOR_OTHERS_CALLS(call, own)                                 \
  for (Thread *other = threads_first(); other; other = other->next) \
    for (Call *call = other->stack, *end = call + (other == (own) ? 0 : other->depth); call < end; call++)

void writers_note(const Block *block) {
  if (!threads_are_many) return;
  const Thread *thread = thread_if_known();
  atomic_thread_fence(memory_order_seq_cst); /* Of this and `writers_look`, at least one sees the other. */
  FOR_OTHERS_CALLS(call, thread) {
    Boundary *boundary = call->kind == CALL_FOREIGN ? call->boundary : NULL;
    if (!boundary) continue;
    FOR_ARGUMENTS (argument, &boundary->arguments)
      if (argument->block.block == block) argument->raced = true;
  }
}

static bool may_write(const Call *call, const Block *block) {
  for (int i = 0; i < call->block_count; i++)
    if (call->blocks[i].block == block && call->written >> i & 1) return true;
  return call->block_count == MAX_CALL_BLOCKS; /* It has more than are listed. */
}

void writers_look(const Thread *thread, Arguments *arguments) {
  if (!threads_are_many) return;
  atomic_thread_fence(memory_order_seq_cst);
  FOR_OTHERS_CALLS(call, thread)
  FOR_ARGUMENTS (argument, arguments)
    if (argument->block.block && may_write(call, argument->block.block)) argument->raced = true;
}

Writers writers_of(const Argument *argument) {
  const Block *block = argument->block.block;
  if (argument->raced || (block && block->life.contested)) return WRITERS_SEEN;
  if (!block && pages_are_shared(argument->view.base)) return WRITERS_POSSIBLE;
  bool is_open_to_python = !block || block->life.from_numpy || block->life.shared_with_numpy;
  return is_open_to_python && threads_have_others() ? WRITERS_POSSIBLE : WRITERS_NONE;
}
