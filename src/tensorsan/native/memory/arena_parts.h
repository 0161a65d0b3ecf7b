/* What the files of the arena share: arena.c for slots, packing.c, redzones.c and guards.c. */
#pragma once

#include "base/pages.h"
#include "memory/block.h"

#define REDZONE 0xA5
#define BLOCKS_PER_SHELF 4096
#define SHELVES 4096

typedef struct {
  Block *first, *last;
} List;

/* Blocks, on shelves that are mapped as they are needed. */
typedef struct {
  Block *shelves[SHELVES];
  atomic_size_t count;
} Table;

/* No other lock is taken under it, and nothing is logged. */
extern Lock arena_lock;
extern Table packed_blocks;
extern _Atomic uint64_t arena_id_ranges;

void packing_free(Block *block);
bool redzone_is_intact(Span redzone);
/* Closes the open guards of one block, or all for NULL. The first needs the lock, and the second takes it. */
void guards_close(const Block *only);
void guards_close_if_any(const Block *only);

#define LINKS(block, offset) ((Links *)((char *)(block) + (offset)))
#define BY_SIZE offsetof(Block, by_size)
#define BY_AGE offsetof(Block, by_age)

static inline void link_between(List *list, size_t links, Block *block, Block *previous, Block *next) {
  *LINKS(block, links) = (Links){next, previous};
  *(previous ? &LINKS(previous, links)->next : &list->first) = block;
  *(next ? &LINKS(next, links)->previous : &list->last) = block;
}

static inline void unlink_from(List *list, size_t links, Block *block) {
  Links own = *LINKS(block, links);
  *(own.previous ? &LINKS(own.previous, links)->next : &list->first) = own.next;
  *(own.next ? &LINKS(own.next, links)->previous : &list->last) = own.previous;
}

static inline size_t count_of(const Table *table) { return atomic_load_explicit(&table->count, memory_order_acquire); }

static inline Block *entry_of(const Table *table, size_t index) {
  return &table->shelves[index / BLOCKS_PER_SHELF][index % BLOCKS_PER_SHELF];
}

/* The place of its next entry, which others see once `count` is raised. */
static inline Block *next_entry(Table *table) {
  size_t index = count_of(table);
  if (index == SHELVES * BLOCKS_PER_SHELF) return NULL;
  Block **shelf = &table->shelves[index / BLOCKS_PER_SHELF];
  if (!*shelf) *shelf = pages_table(BLOCKS_PER_SHELF * sizeof(Block));
  return *shelf ? entry_of(table, index) : NULL;
}

static inline void begin_allocation(Block *block, char *data, size_t size) {
  /* A block gets a range of ids at its first use, which spares each later one a locked instruction. */
  uint64_t last_id = block->allocation.id ? block->allocation.id : ++arena_id_ranges << 32;
  memset(&block->allocation, 0, offsetof(Block, state) + block_layout.used - offsetof(Block, allocation));
  block->data = data;
  block->size = size;
  block->maker = 0;
  block->allocation.id = last_id + 1;
  __atomic_store_n(&block->status, BLOCK_LIVE, __ATOMIC_RELEASE);
}
