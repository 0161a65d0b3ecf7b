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

#include "base/state.h"
#include "memory/allocation.h"

#define BLOCK_STATE_BYTES 192

typedef struct Block Block;

/* Who besides torch's operators can get at a block's memory. */
typedef struct {
  bool from_numpy, seen_by_torch, shared_with_numpy;
  bool has_unseen_writers;   /* Threads that we do not see may write to it at any time. */
  bool address_forgotten;    /* The table of addresses no longer has every view whose address was taken. */
  bool address_pending;      /* Python has its address as a number, and no call has been given that yet. */
  uint64_t address_taken_at; /* When the program last asked for the address of all of it, in ticks. */
  Span given;                /* Holds every view of it that foreign code has been given or has returned. */
  const Site *borrowed_at;   /* Where a tensor borrowed it from an array. */
} Reach;

typedef enum { BLOCK_FREE, BLOCK_LIVE, BLOCK_QUARANTINED } BlockStatus;

typedef struct {
  Block *next, *previous;
} Links;

struct Block {
  Span slot;
  char *data;
  size_t size;
  Span body;

  uint8_t status, guard, size_class;
  bool zeroed, is_packed, has_huge_pages;
  bool is_unmapped; /* A closed slot that shared a mapping, and whose addresses the program needed. */
  uint16_t maker;   /* The line and operator that pipeline/blocks.c has counted it for, or 0. */
  Links by_size, by_age;

  /* These are cleared for each new owner. */
  Allocation allocation;
  Reach reach;
  _Alignas(8) char state[BLOCK_STATE_BYTES];
};

extern StateLayout block_layout;
#define BLOCK_STATE(Type, name) DEFINE_STATE(Block, block_layout, Type, name)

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

static inline Span block_span(const Block *block) { return (Span){block->data, block->data + block->size}; }
static inline View block_view(const Block *block) { return view_of_bytes(block->data, block->size); }

static inline void block_describe(Block *block, const View *view) {
  allocation_describe(&block->allocation, block->size, view);
}
static inline bool block_is_seen_by_numpy(const Block *block) {
  return block->reach.from_numpy || block->reach.shared_with_numpy;
}
/* `block` may be NULL. */
static inline AllocationRecord block_record(const Block *block) {
  if (!block) return (AllocationRecord){0};
  AllocationRecord record = allocation_record(&block->allocation, block->data, block->size, DEVICE_HOST);
  record.live = block->status == BLOCK_LIVE;
  record.numpy = block->reach.from_numpy;
  return record;
}

static inline BlockRef block_ref(Block *block) { return (BlockRef){block, block ? block->allocation.id : 0}; }

static inline Block *block_if_live(BlockRef ref) {
  return ref.block && ref.block->allocation.id == ref.id && ref.block->status == BLOCK_LIVE ? ref.block : NULL;
}

/* The live block that holds the address. One past its end counts. */
static inline Block *arena_find_live(const void *address) {
  Block *block = arena_find(address);
  if (!block && arena_may_adopt && arena_holds(address) && arena_may_adopt()) block = arena_adopt(address);
  if (!block || block->status != BLOCK_LIVE) return NULL;
  return (size_t)((const char *)address - block->data) <= block->size ? block : NULL;
}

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
