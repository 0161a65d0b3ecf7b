/* The arena's record of one slot, and of the allocation that is in it. See arena.h. */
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
