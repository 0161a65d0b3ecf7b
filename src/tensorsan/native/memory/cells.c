#include "memory/cells.h"

#define GRAIN 64
#define SMALLEST_STRIDE (2 * GRAIN)

typedef struct Slab {
  struct Slab *next, *previous; /* Among those of its stride that have room, or among the empty ones. */
  _Atomic uint32_t stride;      /* 0 while it is empty. */
  uint32_t live, used;          /* The cells from `used` on have never been touched. */
  uint16_t first_free;          /* One more than its index, or 0. */
  Cell cells[];
} Slab;

static char *data_start, *records_start;
static size_t slab_bytes, record_bytes, slab_limit;
static atomic_size_t slab_count;
static Slab *with_room[LARGEST_CELL / GRAIN + 3], *empty;

void cells_init(Span region) {
  slab_bytes = 32 * cells_largest();
  record_bytes = round_up(sizeof(Slab) + slab_bytes / SMALLEST_STRIDE * sizeof(Cell), page_size);
  slab_limit = span_bytes(region) / 2 / slab_bytes - 1;
  records_start = region.start;
  data_start = page_start(region.start + span_bytes(region) / 2);
}

static Slab *slab_at(size_t index) { return (Slab *)(records_start + index * record_bytes); }
static size_t index_of(const Slab *slab) { return (size_t)((const char *)slab - records_start) / record_bytes; }
static char *first_cell(const Slab *slab) { return data_start + index_of(slab) * slab_bytes + GRAIN - CELL_REDZONE; }
static size_t capacity(size_t stride) { return (slab_bytes - GRAIN) / stride; }
static bool is_full(const Slab *slab) { return slab->live == capacity(slab->stride); }

static CellPlace place_of(Slab *slab, size_t index, size_t stride) {
  char *start = first_cell(slab) + index * stride;
  return (CellPlace){&slab->cells[index], {start, start + stride}};
}

static void push(Slab **list, Slab *slab) {
  slab->previous = NULL;
  slab->next = *list;
  if (*list) (*list)->previous = slab;
  *list = slab;
}

static void take_out(Slab **list, Slab *slab) {
  *(slab->previous ? &slab->previous->next : list) = slab->next;
  if (slab->next) slab->next->previous = slab->previous;
}

/* Slabs touch, and so do their records, so that all of them take two mappings. */
static bool add_empty_slab(void) {
  size_t index = slab_count;
  char *record = (char *)slab_at(index);
  if (index == slab_limit || !pages_map(record, record_bytes)) return false;
  if (!pages_map(data_start + index * slab_bytes, slab_bytes)) {
    pages_close(GUARD_UNMAPPED, record, record_bytes);
    return false;
  }
  push(&empty, slab_at(index));
  slab_count = index + 1;
  return true;
}

CellPlace cell_take(size_t size) {
  size_t stride = round_up(size + 2 * CELL_REDZONE, GRAIN);
  Slab **list = &with_room[stride / GRAIN], *slab = *list;
  if (!slab) {
    if (!empty && !add_empty_slab()) return (CellPlace){0};
    slab = empty;
    take_out(&empty, slab);
    slab->stride = (uint32_t)stride;
    push(list, slab);
  }
  size_t index = slab->first_free ? slab->first_free - 1u : slab->used++;
  if (slab->first_free) slab->first_free = slab->cells[index].next_free;
  slab->live++;
  if (is_full(slab)) take_out(list, slab);
  return place_of(slab, index, stride);
}

static Slab *slab_holding(const char *address) { return slab_at((size_t)(address - data_start) / slab_bytes); }

CellPlace cell_at(const void *address) {
  if (!span_holds((Span){data_start, data_start + slab_count * slab_bytes}, address)) return (CellPlace){0};
  Slab *slab = slab_holding(address);
  size_t stride = slab->stride;
  size_t index = stride ? (size_t)((const char *)address - first_cell(slab)) / stride : 0;
  return stride && index < capacity(stride) ? place_of(slab, index, stride) : (CellPlace){0};
}

CellPlace cell_after(CellPlace place) {
  Slab *slab = place.cell ? slab_holding(place.span.start) : slab_at(0);
  size_t index = place.cell ? (size_t)(place.cell - slab->cells) + 1 : 0;
  for (; index_of(slab) < slab_count; slab = slab_at(index_of(slab) + 1), index = 0)
    for (; index < slab->used; index++)
      if (slab->cells[index].size) return place_of(slab, index, slab->stride);
  return (CellPlace){0};
}

void cell_give_back(CellPlace place) {
  Slab *slab = slab_holding(place.span.start), **list = &with_room[slab->stride / GRAIN];
  if (is_full(slab)) push(list, slab);
  place.cell->block = NULL;
  place.cell->size = 0;
  place.cell->next_free = slab->first_free;
  slab->first_free = (uint16_t)(place.cell - slab->cells + 1);
  /* The last slab of a stride stays, or a loop would give it up and fault it in again at every turn. */
  if (--slab->live || (*list == slab && !slab->next)) return;
  take_out(list, slab);
  pages_zero(page_start(first_cell(slab)), slab_bytes);
  pages_zero((char *)slab + page_size, record_bytes - page_size);
  slab->stride = slab->used = slab->first_free = 0;
  push(&empty, slab);
}
