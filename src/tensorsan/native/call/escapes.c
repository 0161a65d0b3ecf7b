#include "call/escapes.h"

typedef struct {
  BlockRef recent[RECENT_ESCAPES];
  unsigned count;
  View misfit;
  uint64_t misfit_call; /* The thread's `foreign_calls` during the call after that. */
} Escapes;

THREAD_STATE(Escapes, escapes_of)

void escape_record(Thread *thread, Block *block, Escape how, Place place) {
  block->allocation.escape = how;
  block->allocation.escaped = place;
  for (int i = 0; i < RECENT_ESCAPES; i++)
    if (block_if_live(escape_recent(thread, i)) == block) return;
  Escapes *escapes = escapes_of(thread);
  escapes->recent[escapes->count++ % RECENT_ESCAPES] = block_ref(block);
}

BlockRef escape_recent(const Thread *thread, int index) { return escapes_of(thread)->recent[index]; }

void escape_record_misfit(Thread *thread, const View *view) {
  escapes_of(thread)->misfit = *view;
  escapes_of(thread)->misfit_call = thread->foreign_calls + 1;
}

const View *escape_misfit(const Thread *thread) {
  const Escapes *escapes = escapes_of(thread);
  return escapes->misfit.dtype && escapes->misfit_call == thread->foreign_calls ? &escapes->misfit : NULL;
}
