/* Allocations in cells, and the blocks that they get when something needs one. */
#include "memory/arena.h"
#include "memory/arena_parts.h"
#include "memory/cells.h"

Table packed_blocks;
static List unused_records;
bool (*_Atomic arena_may_adopt)(void);

char *arena_pack(Request request, const Provenance *provenance) {
  if (!request.size || !arena_is_small(request.size)) return NULL;
  lock(&arena_lock);
  CellPlace place = cell_take(request.size + request.offset);
  char *data = NULL;
  if (place.cell) {
    place.cell->made = provenance->made;
    place.cell->from_numpy = provenance->from_numpy;
    place.cell->size = (uint32_t)request.size;
    place.cell->offset = (uint8_t)request.offset;
    data = cell_data(place);
    memset(place.span.start, REDZONE, (size_t)(data - place.span.start));
    memset(data + request.size, REDZONE, (size_t)(place.span.end - data) - request.size);
  }
  unlock(&arena_lock);
  return data;
}

static Block *adopt(CellPlace place) {
  Cell *cell = place.cell;
  if (!cell || !cell->size || cell->block) return cell ? cell->block : NULL;
  Block *block = unused_records.first ? unused_records.first : next_entry(&packed_blocks);
  if (!block) return NULL;
  if (unused_records.first)
    unlink_from(&unused_records, BY_SIZE, block);
  else
    packed_blocks.count++;
  block->slot = block->body = place.span;
  block->guard = GUARD_NONE;
  block->is_packed = true;
  begin_allocation(block, cell_data(place), cell->size);
  block_set_provenance(block, &(Provenance){cell->made, cell->from_numpy});
  cell->block = block;
  return block;
}

Block *arena_adopt(const void *address) {
  if (!cell_at(address).cell) return NULL;
  lock(&arena_lock);
  Block *block = adopt(cell_at(address));
  unlock(&arena_lock);
  return block;
}

bool arena_free_without_block(const void *data) {
  lock(&arena_lock);
  CellPlace place = cell_at(data);
  bool is_live = place.cell && place.cell->size && !place.cell->block && cell_data(place) == data;
  if (is_live) cell_give_back(place);
  unlock(&arena_lock);
  return is_live;
}

void packing_free(Block *block) {
  lock(&arena_lock);
  block->status = BLOCK_FREE;
  cell_give_back(cell_at(block->data));
  link_between(&unused_records, BY_SIZE, block, NULL, unused_records.first);
  unlock(&arena_lock);
}

void arena_adopt_damaged(void) {
  lock(&arena_lock);
  for (CellPlace place = {0}; (place = cell_after(place)).cell;) {
    char *data = cell_data(place);
    if (!redzone_is_intact((Span){place.span.start, data}) ||
        !redzone_is_intact((Span){data + place.cell->size, place.span.end}))
      adopt(place);
  }
  unlock(&arena_lock);
}
