#include "memory/arena.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/process.h"
#include "memory/arena_parts.h"
#include "memory/cells.h"

#define SIZE_CLASSES 256
#define LARGEST_BLOCK ((size_t)1 << 40)
#define SMALL_BLOCK (64 * KIB)
#define LARGE_BLOCK (4 * MIB)
#define HUGE_BLOCK (64 * MIB)
#define MOST_MAPPINGS 32768
#define MARKER_PAGES 4
#define UNGUARDED_TAIL 64
#define QUARANTINE_BLOCKS 4096
#define QUARANTINE_ADDRESSES ((size_t)8 << 30)
/* Under a limit on memory, the pool, the quarantine and the idle parts of slots may each take this part of it. */
#define SPARE_SHARE 48

/* A part of the region, with its slots in address order. */
typedef struct {
  Span span;
  char *frontier;
  Table table;
} Area;

Lock arena_lock;
_Atomic uint64_t arena_id_ranges;
StateLayout block_layout = {.capacity = BLOCK_STATE_BYTES};
static ArenaLimits limits;
/* Slots with unmapped guards lie apart, and take a mapping each. The others touch, and so share one. */
static Area apart, touching;
static Block *_Atomic recently_found[4096];

static List pooled_by_size[SIZE_CLASSES], pooled; /* Free blocks that still have their pages, oldest last. */
static List closed_by_size[GUARD_KINDS][SIZE_CLASSES];
static List quarantined;
static atomic_size_t own_mappings; /* Slots that have a mapping of their own now. */
static size_t few_mappings;        /* So few that no program misses them. */
static size_t live_bytes, peak_live_bytes, pooled_bytes;
static size_t idle_bytes; /* Mapped, but in no body. */
static size_t quarantined_blocks, quarantined_bytes, quarantined_addresses;
static size_t byte_limit = SIZE_MAX, spare_bytes = SIZE_MAX;
static atomic_size_t small_blocks;

ArenaLimits arena_default_limits(void) {
  pages_init();
  /* The kernel hands out neither the middle of the address space nor what follows it until all else is used. So the
   * region needs no reservation, which would count against `ulimit -v`. */
  uintptr_t top = pages_top();
  return (ArenaLimits){
      .own_mappings = SIZE_MAX,
      .slots = 2048 * MIB / page_size, /* The smallest block takes a page. */
      .quarantine_bytes = 32 * MIB,
      .markers = pages_have_markers(),
      .region = {(char *)(top / 2), (char *)(top / 2 + top / 8)},
  };
}

bool arena_init(ArenaLimits wanted) {
  limits = wanted;
  limits.slots = MIN(limits.slots, SHELVES * BLOCKS_PER_SHELF);
  /* The program needs mappings too, so we take few. Without markers there is no other guard, and we take more. */
  size_t mappings = pages_mapping_limit();
  few_mappings = MIN(mappings / 64, MOST_MAPPINGS);
  limits.own_mappings = MIN(limits.own_mappings, limits.markers ? few_mappings : MIN(mappings / 4, MOST_MAPPINGS));
  char *start = limits.region.start;
  size_t eighth = span_bytes(limits.region) / 8;
  apart.span = (Span){start, start + 5 * eighth};
  touching.span = (Span){start + 5 * eighth, start + 7 * eighth};
  cells_init((Span){touching.span.end, limits.region.end});
  /* Low halves that are far from 0 make a pointer cut to 32 bits look unlike a null pointer. */
  apart.frontier = apart.span.start + 0x90000000u;
  touching.frontier = touching.span.start + 0x90000000u;
  Block *first = arena_allocate((Request){.size = 1, .alignment = 1});
  if (first) arena_free(first, false);
  return first;
}

Block *arena_block(size_t index) {
  const Table *tables[] = {&apart.table, &touching.table, &packed_blocks};
  for (size_t i = 0; i < COUNT(tables); i++) {
    size_t count = count_of(tables[i]);
    if (index < count) return entry_of(tables[i], index);
    index -= count;
  }
  return NULL;
}

bool arena_holds(const void *address) {
  return (const char *)address < touching.span.end ? arena_find(address) != NULL : cell_at(address).cell != NULL;
}

Block *arena_find(const void *address) {
  if (!span_holds(limits.region, address)) return NULL;
  if ((const char *)address >= touching.span.end) {
    Cell *cell = cell_at(address).cell;
    return cell ? cell->block : NULL;
  }
  Block *_Atomic *cached = &recently_found[mix(0, (uintptr_t)address >> 12) % COUNT(recently_found)];
  Block *block = atomic_load_explicit(cached, memory_order_acquire);
  if (block && span_holds(block->slot, address)) return block;
  const Table *table = span_holds(apart.span, address) ? &apart.table : &touching.table;
  for (size_t low = 0, high = count_of(table); low < high;) {
    size_t middle = (low + high) / 2;
    block = entry_of(table, middle);
    if (span_holds(block->slot, address)) {
      atomic_store_explicit(cached, block, memory_order_release);
      return block;
    }
    if ((const char *)address < block->slot.start)
      high = middle;
    else
      low = middle + 1;
  }
  return NULL;
}

bool arena_is_full(void) { return count_of(&apart.table) + count_of(&touching.table) >= limits.slots; }
bool arena_is_small(size_t size) { return size <= cells_largest(); }
size_t arena_small_blocks(void) { return atomic_load_explicit(&small_blocks, memory_order_relaxed); }

static void count_small_block(size_t size, int change) {
  if (arena_is_small(size)) atomic_store_explicit(&small_blocks, arena_small_blocks() + change, memory_order_relaxed);
}

/* Exact up to 16 pages, then eight classes for each doubling. */
static unsigned size_class_of(size_t pages, size_t *capacity) {
  int shift = pages <= 16 ? 0 : 63 - __builtin_clzl(pages - 1) - 3;
  size_t steps = (pages + ((size_t)1 << shift) - 1) >> shift;
  *capacity = (steps << shift) * page_size;
  return (unsigned)(shift * 8) + (unsigned)steps;
}

/* The last mappings are kept for the largest blocks, whose rows are the longest. */
static bool may_take_mapping(size_t size) {
  size_t eighths = size < SMALL_BLOCK ? 5 : size < LARGE_BLOCK ? 7 : 8;
  return own_mappings < limits.own_mappings * eighths / 8 &&
         (size >= SMALL_BLOCK || own_mappings < spare_bytes / page_size);
}

static GuardKind next_guard(size_t size) {
  return may_take_mapping(size) ? GUARD_UNMAPPED : limits.markers ? GUARD_MARKER : GUARD_NONE;
}

/* Uneven, so that a regular stride does not hop from block to block, and blocks do not all compete for one set of the
 * TLB. An unmapped guard is so wide that a jump of many rows lands in it. Markers count as mapped memory, and must be
 * narrower. */
static size_t guard_width(GuardKind guard, size_t capacity, size_t index) {
  if (guard == GUARD_NONE) return 0;
  if (guard == GUARD_UNMAPPED)
    return MAX(256 * KIB, capacity * (capacity < HUGE_BLOCK ? 16 : 2)) + mix(1, index) % 61 * page_size;
  if (spare_bytes != SIZE_MAX) return page_size;
  return round_up(MIN(capacity / 4, LARGE_BLOCK), page_size) + (MARKER_PAGES - 1 + mix(1, index) % 3) * page_size;
}

/* Linux joins two mappings that have been written to only if they were cut from the same one. So a body whose guards
 * may have to be filled is cut from a mapping that grows out of a page at the frontier. */
static bool map_joinable_body(Span slot, Span body) {
  static char *seed;
  bool is_wanted = !limits.markers && span_bytes(body) < LARGE_BLOCK && spare_bytes == SIZE_MAX;
  if (is_wanted && !seed && pages_map(slot.start, page_size)) {
    seed = slot.start;
    *seed = 0;
  }
  if (!seed) return false;
  bool has_grown = is_wanted && seed == slot.start && pages_map(seed + page_size, span_bytes(slot));
  pages_close(GUARD_UNMAPPED, seed, has_grown ? (size_t)(body.start - seed) : page_size);
  if (has_grown) pages_close(GUARD_UNMAPPED, body.end, (size_t)(slot.end - body.end));
  seed = has_grown ? slot.end : NULL;
  return has_grown;
}

static bool map_slot(GuardKind guard, Span slot, Span body) {
  if (guard == GUARD_UNMAPPED) return map_joinable_body(slot, body) || pages_map(body.start, span_bytes(body));
  if (idle_bytes + span_bytes(slot) - span_bytes(body) > spare_bytes) {
    errno = 0;
    return false;
  }
  if (!pages_map(slot.start, span_bytes(slot))) return false;
  if (guard == GUARD_MARKER && !(pages_close(guard, slot.start, (size_t)(body.start - slot.start)) &&
                                 pages_close(guard, body.end, (size_t)(slot.end - body.end)))) {
    munmap(slot.start, span_bytes(slot));
    limits.markers = false; /* As after mlockall: locked memory takes none. */
    errno = ENOMEM;
    return false;
  }
  idle_bytes += span_bytes(slot) - span_bytes(body);
  return true;
}

static Block *new_slot(GuardKind guard, unsigned size_class, size_t capacity, size_t body_bytes) {
  Area *area = guard == GUARD_UNMAPPED ? &apart : &touching;
  size_t width = guard_width(guard, capacity, count_of(&area->table)), slot_bytes = capacity + 2 * width;
  if (arena_is_full()) {
    errno = 0;
    return NULL;
  }
  Block *block = next_entry(&area->table);
  for (int tries = 0; block && tries < 8; tries++) {
    if (span_bytes((Span){area->frontier, area->span.end}) < slot_bytes) return NULL;
    Span slot = {area->frontier, area->frontier + slot_bytes};
    Span body = {slot.end - width - body_bytes, slot.end - width};
    if (!map_slot(guard, slot, body)) {
      if (errno != EEXIST) return NULL;
      area->frontier += round_up(span_bytes(area->span) / 64, page_size); /* Someone else asked for addresses here. */
      continue;
    }
    *block = (Block){
        .slot = slot, .body = body, .data = body.start, .guard = guard, .size_class = size_class, .zeroed = true};
    area->frontier = slot.end;
    own_mappings += guard == GUARD_UNMAPPED;
    area->table.count++;
    return block;
  }
  return NULL;
}

/* Opens or closes leading pages, so that the guard in front is as tight as the one behind. */
static bool fit_body(Block *block, size_t body_bytes) {
  char *start = block->body.end - body_bytes;
  block->zeroed = !span_bytes(block->body);
  if (start == block->body.start) return true;
  if (block->is_unmapped) {
    if (!map_slot(block->guard, block->slot, (Span){start, block->body.end})) return false;
    block->is_unmapped = false;
  } else {
    if (start > block->body.start)
      pages_close(block->guard, block->body.start, (size_t)(start - block->body.start));
    else if (!pages_open(block->guard, start, (size_t)(block->body.start - start)))
      return false;
    if (block->guard != GUARD_UNMAPPED) idle_bytes += span_bytes(block->body) - body_bytes;
  }
  if (block->zeroed && block->guard == GUARD_UNMAPPED) own_mappings++;
  block->data = block->body.start = start;
  return true;
}

/* This splits the mapping that the slot shares, so it is only for huge blocks and for a limit on memory. */
static void unmap_closed_slot(Block *block) {
  if (block->is_unmapped || munmap(block->slot.start, span_bytes(block->slot))) return;
  block->is_unmapped = true;
  idle_bytes -= span_bytes(block->slot);
}

static void close_body(Block *block) {
  size_t bytes = span_bytes(block->body);
  pages_close(block->guard, block->body.start, bytes);
  block->body.start = block->body.end;
  block->has_huge_pages = false;
  if (block->guard == GUARD_UNMAPPED) {
    own_mappings--;
  } else {
    idle_bytes += bytes;
    if (idle_bytes > spare_bytes / 2 || bytes >= HUGE_BLOCK) unmap_closed_slot(block);
  }
}

static List *free_list_of(const Block *block) {
  return &(span_bytes(block->body) ? pooled_by_size : closed_by_size[block->guard])[block->size_class];
}

static void add_to_free(Block *block) {
  List *list = free_list_of(block);
  block->status = BLOCK_FREE;
  if (!span_bytes(block->body)) return link_between(list, BY_SIZE, block, list->last, NULL);
  link_between(list, BY_SIZE, block, NULL, list->first);
  link_between(&pooled, BY_AGE, block, NULL, pooled.first);
  pooled_bytes += span_bytes(block->body);
}

static void take_from_free(Block *block) {
  unlink_from(free_list_of(block), BY_SIZE, block);
  if (!span_bytes(block->body)) return;
  unlink_from(&pooled, BY_AGE, block);
  pooled_bytes -= span_bytes(block->body);
}

static void trim_pool(size_t allowed) {
  while (pooled_bytes > allowed) {
    Block *oldest = pooled.last;
    take_from_free(oldest);
    close_body(oldest);
    add_to_free(oldest);
  }
}

/* Keeping pages saves faulting them in again, but must not raise the program's peak by much. */
static size_t pool_allowance(void) {
  return MIN(peak_live_bytes / 8 * 9 + 96 * MIB - live_bytes, MIN(spare_bytes, 2048 * MIB));
}

static size_t resident_in_quarantine(const Block *block) { return block->zeroed ? 0 : span_bytes(block->body); }

static void release_oldest_quarantined(void) {
  Block *block = quarantined.last;
  unlink_from(&quarantined, BY_AGE, block);
  quarantined_blocks--;
  quarantined_bytes -= resident_in_quarantine(block);
  quarantined_addresses -= span_bytes(block->body);
  if (block->zeroed || !pages_unprotect(block->guard, block->body.start, span_bytes(block->body))) close_body(block);
  add_to_free(block);
}

/* For when the program needs the memory that the pool and the quarantine hold. */
static void give_back_memory(void) {
  while (quarantined.last) release_oldest_quarantined();
  trim_pool(0);
  for (size_t i = 0; spare_bytes != SIZE_MAX && i < count_of(&touching.table); i++) {
    Block *block = entry_of(&touching.table, i);
    if (!span_bytes(block->body)) unmap_closed_slot(block);
  }
}

/* The program may set a limit at any time. This runs only beside other system calls, or for a large block. */
static void notice_byte_limit(void) {
  size_t limit = is_sandboxed ? byte_limit : pages_byte_limit();
  if (limit == byte_limit) return;
  byte_limit = limit;
  spare_bytes = limit;
  if (limit == SIZE_MAX) return;
  give_back_memory();
  spare_bytes = pages_bytes_left() / SPARE_SHARE;
}

/* Without a guard, a redzone has to fit as well. */
static size_t body_bytes_for(GuardKind guard, size_t size) {
  return round_up(size + (guard == GUARD_NONE ? UNGUARDED_TAIL : 0), page_size);
}

/* If it fails, `errno` tells whether the system was out of memory. */
static Block *take_slot(size_t size, bool huge_pages) {
  GuardKind guard = next_guard(size);
  size_t capacity, body_bytes = body_bytes_for(guard, size);
  unsigned size_class = size_class_of(body_bytes / page_size, &capacity);
  Block *block = pooled_by_size[size_class].first, *other = block;
  for (int tries = 0; other && tries < 8 && span_bytes(block->body) != body_bytes; tries++, other = other->by_size.next)
    if (span_bytes(other->body) == body_bytes) block = other;
  if (!block) {
    notice_byte_limit();
    block = closed_by_size[guard][size_class].first;
  }
  if (!block) return new_slot(guard, size_class, capacity, body_bytes);
  take_from_free(block);
  /* With huge pages, a block that is written here and there takes far more memory. */
  if (block->has_huge_pages && !huge_pages) close_body(block);
  if (fit_body(block, block->guard == GUARD_NONE ? body_bytes : round_up(size, page_size))) return block;
  add_to_free(block);
  return NULL;
}

void (*arena_observer)(const Block *block, bool is_new);

Block *arena_allocate(Request request) {
  size_t size = request.size;
  if (!size || size > LARGEST_BLOCK) return NULL;
  size_t padded = round_up(size + request.offset, request.alignment) - request.offset;
  lock(&arena_lock);
  Block *block = take_slot(padded, request.huge_pages);
  if (!block && errno == ENOMEM) {
    give_back_memory();
    block = take_slot(padded, request.huge_pages);
  }
  if (block) {
    live_bytes += span_bytes(block->body);
    peak_live_bytes = MAX(peak_live_bytes, live_bytes);
    count_small_block(size, 1);
  }
  trim_pool(pool_allowance());
  unlock(&arena_lock);
  if (!block) return NULL;

  bool has_tail = block->guard == GUARD_NONE && padded + UNGUARDED_TAIL <= span_bytes(block->body);
  char *data = block->body.end - padded - (has_tail ? UNGUARDED_TAIL : 0);
  /* What lay before the last owner's data is redzone already. */
  if (data > block->data) memset(block->data, REDZONE, (size_t)(data - block->data));
  memset(data + size, REDZONE, (size_t)(block->body.end - data) - size);
  /* Advice about a part of a mapping would split it. */
  if (request.huge_pages && block->guard == GUARD_UNMAPPED)
    block->has_huge_pages = !madvise(block->body.start, span_bytes(block->body), MADV_HUGEPAGE);
  begin_allocation(block, data, size);
  if (arena_observer) arena_observer(block, true);
  return block;
}

void arena_zero(Block *block) {
  if (block->zeroed) return;
  Span span = block_span(block);
  if (block->size >= LARGE_BLOCK) { /* Like calloc, leave large blocks out of resident memory. */
    Span whole = {page_start(span.start) + page_size, page_start(span.end)};
    pages_zero(whole.start, span_bytes(whole));
    memset(whole.end, 0, (size_t)(span.end - whole.end));
    span.end = whole.start;
  }
  pages_copy_sparsely(span.start, NULL, span_bytes(span));
}

static void fill_guards(Block *block) {
  Span before = {block->slot.start, block->body.start}, after = {block->body.end, block->slot.end};
  if (!pages_map(before.start, span_bytes(before))) return;
  if (!pages_map(after.start, span_bytes(after))) {
    munmap(before.start, span_bytes(before));
    return;
  }
  own_mappings -= span_bytes(block->body) != 0;
  idle_bytes += span_bytes(before) + span_bytes(after);
  block->guard = GUARD_NONE;
}

bool arena_has_markers(void) { return limits.markers; }
bool arena_takes_many_mappings(void) { return own_mappings > few_mappings; }

void arena_give_back_mappings(void) {
  lock(&arena_lock);
  guards_close(NULL);
  give_back_memory();
  limits.own_mappings = MIN(limits.own_mappings, few_mappings);
  size_t capacity;
  unsigned first_large_class = size_class_of(LARGE_BLOCK / page_size + 1, &capacity);
  /* Filled guards count against a limit on memory. A block that another thread is making or freeing is left out. */
  for (size_t i = 0; spare_bytes == SIZE_MAX && i < count_of(&apart.table); i++) {
    Block *block = entry_of(&apart.table, i);
    if (block->guard != GUARD_UNMAPPED || block->size_class >= first_large_class) continue;
    BlockStatus status = __atomic_load_n(&block->status, __ATOMIC_ACQUIRE);
    if (status == BLOCK_LIVE) {
      fill_guards(block);
    } else if (status == BLOCK_FREE && !span_bytes(block->body)) {
      take_from_free(block);
      fill_guards(block);
      add_to_free(block);
    }
  }
  unlock(&arena_lock);
}

void arena_free(Block *block, bool quarantine) {
  if (arena_observer) arena_observer(block, false);
  if (block->is_packed) return packing_free(block);
  guards_close_if_any(block);
  size_t bytes = span_bytes(block->body);
  lock(&arena_lock); /* Whoever holds it may be reading the redzones, or taking the guard away. */
  quarantine &= block->guard != GUARD_NONE;
  if (quarantine) {
    block->status = BLOCK_QUARANTINED;
    /* A large block waits without its pages, so that it does not push out all the others. */
    block->zeroed = block->guard == GUARD_MARKER || bytes > MIN(limits.quarantine_bytes, spare_bytes) / 2;
    unlock(&arena_lock);
    if (block->zeroed)
      pages_close(block->guard, block->body.start, bytes);
    else
      pages_protect(block->guard, block->body.start, bytes);
    lock(&arena_lock);
  }
  live_bytes -= bytes;
  count_small_block(block->size, -1);
  if (bytes >= LARGE_BLOCK) notice_byte_limit();
  if (quarantine) {
    link_between(&quarantined, BY_AGE, block, NULL, quarantined.first);
    quarantined_blocks++;
    quarantined_bytes += resident_in_quarantine(block);
    quarantined_addresses += bytes;
    while (quarantined.last != block &&
           (quarantined_blocks > QUARANTINE_BLOCKS || quarantined_addresses > MIN(QUARANTINE_ADDRESSES, spare_bytes) ||
            quarantined_bytes > limits.quarantine_bytes))
      release_oldest_quarantined();
  } else {
    add_to_free(block);
  }
  trim_pool(pool_allowance());
  unlock(&arena_lock);
}

void arena_pause(void) { lock(&arena_lock); }
void arena_resume(void) { unlock(&arena_lock); }
