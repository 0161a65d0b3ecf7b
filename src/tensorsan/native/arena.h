/* The guarding allocator. Needs no Python and no torch.
 *
 * Each block has a slot of its own, and ends as near to the trailing fence as its alignment allows:
 *
 *     | fence | closed pages | canary | data | canary | fence |
 *     slot.start             body.start               body.end  slot.end
 *
 * Slots are never merged or moved, so an address finds its block without a lock, also in a signal handler. */
#pragma once

#include "life.h"
#include "pages.h"

typedef enum { BLOCK_FREE, BLOCK_LIVE, BLOCK_QUARANTINED } BlockState;

typedef struct {
  Block *next, *previous;
} Links;

struct Block {
  Span slot;
  char *data;
  size_t size;
  Span body;
  uint32_t generation;
  uint8_t state, fence, size_class;
  bool zeroed;
  Links by_size, by_age;
  Life life;
};

typedef struct {
  size_t hole_slots;       /* How many slots may have a mapping of their own. */
  size_t slots;            /* How many slots there may be in all. */
  size_t quarantine_bytes; /* How much freed memory may stay resident for the sake of use-after-free. */
  bool markers;
  Span region; /* The addresses to use. */
} ArenaLimits;

ArenaLimits arena_default_limits(void);
bool arena_init(ArenaLimits limits);

/* NULL if the arena cannot serve it. `alignment` is a power of two. */
Block *arena_allocate(size_t size, size_t alignment);
void arena_zero(Block *block);
/* A quarantined block faults when it is touched, until newer ones push it out. */
void arena_free(Block *block, bool quarantine);
bool arena_is_full(void);

/* The block whose slot holds the address, in any state, or NULL. */
Block *arena_find(const void *address);
/* Every block in turn, for `index` from 0 until NULL. */
Block *arena_block(size_t index);

static inline Span block_span(const Block *block) { return (Span){block->data, block->data + block->size}; }
static inline BlockRef block_ref(Block *block) { return (BlockRef){block, block ? block->generation : 0}; }

static inline Block *block_if_live(BlockRef ref) {
  return ref.block && ref.block->generation == ref.generation && ref.block->state == BLOCK_LIVE ? ref.block : NULL;
}

/* The live block that holds the address. One past its end counts. */
static inline Block *arena_find_live(const void *address) {
  Block *block = arena_find(address);
  return block && block->state == BLOCK_LIVE && (size_t)((const char *)address - block->data) <= block->size ? block
                                                                                                             : NULL;
}

/* The changed canary bytes on one side of the data, looking `reach` bytes before it. Mends them. */
#define CANARY_NEAR 64
#define CANARY_ALL 4096
Span arena_take_damage(Block *block, size_t reach);
bool arena_has_damage(const Block *block);
/* The same for a block that another thread may be freeing. If there is damage, `copy` is the block as it was. */
Span arena_take_damage_if_live(BlockRef ref, size_t reach, Block *copy);

/* Lets reads, but not writes, through the guard page at `address`, until `arena_close_guards` or the block's free.
 * False if the system refuses. Both may be called from the fault handler, and closing is free when none is open. */
bool arena_open_guard(Block *block, const void *address);
void arena_close_guards(void);

/* Holds off every allocation and free, as a fork needs. */
void arena_pause(void);
void arena_resume(void);
