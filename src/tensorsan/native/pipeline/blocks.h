/* The steps in a block's life: it is made, its address escapes, and it is freed. */
#pragma once

#include "context/threads.h"
#include "memory/arena.h"

typedef enum { FOR_TORCH, FOR_NUMPY, FOR_NUMPY_ZEROED } Purpose;

/* Returns the data, or NULL if the library's own allocator has to serve it. */
void *block_make(Request request, Purpose purpose);
/* The live block that `block_make` returned this for, or NULL. */
Block *block_of(void *data);
void block_free(Block *block);
/* For an address in the arena that is freed, but that `block_of` does not know. */
void block_report_bad_free(void *data);

/* The thread that is in a hook which only looks at memory, or NULL. Its lookups adopt no packed allocation. If another
 * thread takes its place they do again, which only costs memory. */
extern Thread *_Atomic blocks_looking_thread;
static inline void blocks_set_looking_thread(Thread *thread) {
  atomic_store_explicit(&blocks_looking_thread, thread, memory_order_relaxed);
}

/* Its address has escaped through one of torch's or NumPy's functions, whose name must never be freed. */
void block_escape(Thread *thread, Block *block, const View *view, Escape how, const char *function);
/* Shows the detectors every live block, as the program ends. */
void blocks_finish(void);
/* Between light and full checks, in either direction: has the detectors drop what they can no longer vouch for. */
void blocks_note_gap(void);

/* Where a sandbox wants its new blocks, and what they are to hold. */
typedef struct {
  bool is_set, at_start, at_end;
  unsigned char fill_byte;
} Placement;

extern Placement blocks_placement;
