/* The guarding allocator.
 *
 * Each block has a slot of its own, and ends as near to the trailing guard as its alignment allows:
 *
 *     | guard | closed pages | redzone | data | redzone | guard |
 *     slot.start             body.start               body.end  slot.end
 *
 * Slots are never merged or moved, so an address finds its block without a lock, also in a signal handler.
 *
 * A small allocation can instead be packed into a cell (cells.h). That has redzones but no guard, and no Block until
 * something needs one. */
#pragma once

#include "memory/block.h"

typedef struct {
  size_t own_mappings;     /* How many slots may have a mapping of their own at one time. */
  size_t slots;            /* How many slots there may be in all. */
  size_t quarantine_bytes; /* How much freed memory may stay resident for the sake of use-after-free. */
  bool markers;
  Span region; /* The addresses to use. */
} ArenaLimits;

ArenaLimits arena_default_limits(void);
bool arena_init(ArenaLimits limits);

typedef struct {
  size_t size;
  uint32_t alignment, offset; /* The address is `offset` past a multiple of `alignment`, a power of two up to 64. */
  bool huge_pages;
} Request;

/* NULL if the arena cannot serve it. */
Block *arena_allocate(Request request);
void arena_zero(Block *block);
/* A quarantined block faults when it is touched, until newer ones push it out. */
void arena_free(Block *block, bool quarantine);
bool arena_is_full(void);
/* For a sandbox. If set, it is told of each block that has been allocated, or that is about to be freed. */
extern void (*arena_observer)(const Block *block, bool is_new);

/* All that is remembered about a packed allocation that has no block. */
typedef struct {
  Place made;
  bool from_numpy;
} Provenance;

static inline void block_set_provenance(Block *block, const Provenance *provenance) {
  block->allocation.made = provenance->made;
  block->reach.from_numpy = provenance->from_numpy;
  block->reach.seen_by_torch = !provenance->from_numpy;
}

/* Whether an allocation of this size can be packed, and how many live ones that could be have slots. */
bool arena_is_small(size_t size);
size_t arena_small_blocks(void);
/* Returns the data, or NULL. */
char *arena_pack(Request request, const Provenance *provenance);
/* The block of the live packed allocation at the address, or NULL. One that has none yet gets it now. */
Block *arena_adopt(const void *address);
/* For when there is no memory left for that. False unless a packed allocation with no block starts there. */
bool arena_free_without_block(const void *data);
/* Gives a block to each packed allocation whose redzones have changed. */
void arena_adopt_damaged(void);
/* If set, it says whether `arena_find_live` is to adopt. */
extern bool (*_Atomic arena_may_adopt)(void);

bool arena_holds(const void *address);
/* The block whose slot holds the address, in any state, or NULL. */
Block *arena_find(const void *address);
/* Every block in turn, for `index` from 0 until NULL. */
Block *arena_block(size_t index);

/* The live block that holds the address. One past its end counts. */
static inline Block *arena_find_live(const void *address) {
  Block *block = arena_find(address);
  if (!block && arena_may_adopt && arena_holds(address) && arena_may_adopt()) block = arena_adopt(address);
  if (!block || block->status != BLOCK_LIVE) return NULL;
  return (size_t)((const char *)address - block->data) <= block->size ? block : NULL;
}

/* Whether some four aligned bytes are those that fill a redzone. */
bool arena_has_redzone_word(Span span);
/* Finds and mends the changed redzone bytes after the data, or else those within `reach` bytes before it. */
#define REDZONE_NEAR 64
#define REDZONE_ALL SIZE_MAX
Span arena_take_damage(Block *block, size_t reach);
/* The same for a block that another thread may be freeing. If there is damage, `copy` is the block as it was. */
Span arena_take_damage_if_live(BlockRef ref, size_t reach, Block *copy);

/* Lets reads, but not writes, through the guard page at `address`, until `arena_close_guards` or the block's free.
 * False if the system refuses. Both may be called from the fault handler, and closing is free when none is open. */
bool arena_open_guard(Block *block, const void *address);
void arena_close_guards(void);

bool arena_has_markers(void);
bool arena_takes_many_mappings(void);
/* Maps the guards of all but large blocks, which leaves them only their redzones, and takes few new mappings. */
void arena_give_back_mappings(void);

/* Holds off every allocation and free, as a fork needs. */
void arena_pause(void);
void arena_resume(void);
