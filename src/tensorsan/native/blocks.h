/* A block's life as the checks see it: made, described, exposed, checked for damage, freed. */
#pragma once

#include "threads.h"

typedef enum { FOR_TORCH, FOR_NUMPY, FOR_NUMPY_ZEROED } Purpose;

/* Returns the data, or NULL if the library's own allocator has to serve it. */
void *block_make(Request request, Purpose purpose);
/* The live block that `block_make` returned this for, or NULL. */
Block *block_of(void *data);
void block_free(Block *block);
/* For an address in the arena that is freed, but that `block_of` does not know. */
void block_report_bad_free(void *data);

/* The thread whose lookups need give no packed allocation a block, or NULL. If another thread takes its place, they do
 * again, which only costs memory. */
extern Thread *_Atomic blocks_onlooker;
static inline void blocks_set_onlooker(Thread *thread) {
  atomic_store_explicit(&blocks_onlooker, thread, memory_order_relaxed);
}

/* Takes the dtype and shape from the first view of it. A view of only a part gives a flat shape. */
void block_describe(Block *block, const View *view);
/* Its address has got out, so it is worth protecting once it is freed. `how` must be a permanent string. */
void block_expose(Thread *thread, Block *block, const Site *site, const char *how);

typedef enum { DAMAGE_IN_THIS_CALL, DAMAGE_EARLIER } DamageTime;
/* Records an error if the canaries around it have changed. */
void block_check(Block *block, size_t reach, DamageTime when);
/* The same for a block that the calling thread does not hold, so that another may be freeing it. */
void block_check_if_live(BlockRef ref, size_t reach, DamageTime when);
/* The same for every block, as the program ends. */
void blocks_check_all(void);
/* An operator is about to use all of a view that runs past its block's end. */
void block_report_overreach(const Block *block, const View *view, bool written);
