/* Small allocations that share pages, for programs that hold too many to give each a page. Only for the arena, which
 * holds its lock around everything but `cell_at`.
 *
 *     | redzone | data | redzone | redzone | data | redzone | ...
 *
 * A slab has cells of one size. What is known about them lies elsewhere, out of an overrun's reach. */
#pragma once

#include "base/pages.h"
#include "memory/block.h"

/* The data starts this far into its cell, on a 64-byte boundary, and at least as much redzone follows it. */
#define CELL_REDZONE 32
#define LARGEST_CELL (128 * KIB)

typedef struct {
  Block *_Atomic block; /* Its full record, once it has one. */
  Place made;
  uint32_t size; /* 0 while it is free. */
  uint16_t next_free;
  uint8_t offset; /* Of the data, past the redzone. */
  bool from_numpy;
} Cell;

/* A cell, and its bytes. */
typedef struct {
  Cell *cell;
  Span span;
} CellPlace;

void cells_init(Span region);
static inline size_t cells_largest(void) { return MIN(2 * page_size, LARGEST_CELL); }

/* All three give a NULL cell if there is none. */
CellPlace cell_take(size_t size);
/* In any state. Needs no lock. */
CellPlace cell_at(const void *address);
/* The live cell after this one, in address order. A NULL cell starts the walk. */
CellPlace cell_after(CellPlace place);
void cell_give_back(CellPlace place);

static inline char *cell_data(CellPlace place) { return place.span.start + CELL_REDZONE + place.cell->offset; }
