#include "arena.h"

#include <errno.h>

#define CANARY 0xA5
#define SIZE_CLASSES 256
#define LARGEST_BLOCK ((size_t)1 << 40)
#define SMALL_BLOCK (64 * KIB)
#define MARKER_PAGES 4
#define UNFENCED_TAIL 64
#define QUARANTINE_BLOCKS 4096
#define QUARANTINE_ADDRESSES ((size_t)8 << 30)
#define BLOCKS_PER_SHELF 4096
#define SHELVES 256

typedef struct {
  Block *first, *last;
} List;

static Lock arena_lock;
static ArenaLimits limits;
static Span region;
static char *frontier;
static size_t hole_slots;
static char canary_image[CANARY_ALL];

/* Blocks in address order, on shelves that are mapped as they are needed. */
static Block *shelves[SHELVES];
static atomic_size_t block_count;
static Block *_Atomic recently_found[4096];

static List free_by_size[SIZE_CLASSES]; /* Those that still have their pages come first. */
static List pooled;                     /* Free blocks that still have their pages, oldest last. */
static List quarantined;
static size_t live_bytes, peak_live_bytes, pooled_bytes;
static size_t quarantined_blocks, quarantined_bytes, quarantined_addresses;

static struct {
  Block *block;
  char *page;
} open_guards[64];
static atomic_size_t open_guard_count;

#define LINKS(block, offset) ((Links *)((char *)(block) + (offset)))
#define BY_SIZE offsetof(Block, by_size)
#define BY_AGE offsetof(Block, by_age)

static void link_between(List *list, size_t links, Block *block, Block *previous, Block *next) {
  *LINKS(block, links) = (Links){next, previous};
  *(previous ? &LINKS(previous, links)->next : &list->first) = block;
  *(next ? &LINKS(next, links)->previous : &list->last) = block;
}

static void unlink_from(List *list, size_t links, Block *block) {
  Links own = *LINKS(block, links);
  *(own.previous ? &LINKS(own.previous, links)->next : &list->first) = own.next;
  *(own.next ? &LINKS(own.next, links)->previous : &list->last) = own.previous;
}

ArenaLimits arena_default_limits(void) {
  pages_init();
  /* The kernel hands out neither the middle of the address space nor what follows it until all else is used. So the
   * region needs no reservation, which would count against `ulimit -v`. */
  uintptr_t top = (uintptr_t)1 << LESSER(64 - __builtin_clzl((uintptr_t)__builtin_frame_address(0)), 47);
  return (ArenaLimits){
      .hole_slots = LESSER(pages_mapping_limit() / 4, 32768), /* Most mappings are left to the program. */
      .slots = 2048 * MIB / page_size,                        /* The smallest block takes a page. */
      .quarantine_bytes = 32 * MIB,
      .markers = pages_have_markers(),
      .region = {(char *)(top / 2), (char *)(top / 2 + top / 8)},
  };
}

bool arena_init(ArenaLimits wanted) {
  pages_init();
  limits = wanted;
  limits.slots = LESSER(limits.slots, SHELVES * BLOCKS_PER_SHELF);
  memset(canary_image, CANARY, sizeof canary_image);
  region = limits.region;
  /* Low halves that are far from 0 make a pointer cut to 32 bits look unlike a null pointer. */
  frontier = region.start + 0x90000000u;
  Block *trial = arena_allocate(1, 1);
  if (trial) arena_free(trial, false);
  return trial;
}

Block *arena_block(size_t index) {
  if (index >= atomic_load_explicit(&block_count, memory_order_acquire)) return NULL;
  return &shelves[index / BLOCKS_PER_SHELF][index % BLOCKS_PER_SHELF];
}

Block *arena_find(const void *address) {
  if (!span_holds(region, address)) return NULL;
  Block *_Atomic *cached = &recently_found[mix(0, (uintptr_t)address >> 12) % COUNT(recently_found)];
  Block *block = atomic_load_explicit(cached, memory_order_acquire);
  if (block && span_holds(block->slot, address)) return block;
  for (size_t low = 0, high = atomic_load_explicit(&block_count, memory_order_acquire); low < high;) {
    size_t middle = (low + high) / 2;
    block = arena_block(middle);
    if (span_holds(block->slot, address)) return atomic_store_explicit(cached, block, memory_order_release), block;
    if ((const char *)address < block->slot.start)
      high = middle;
    else
      low = middle + 1;
  }
  return NULL;
}

bool arena_is_full(void) {
  return atomic_load(&block_count) >= limits.slots || span_bytes((Span){frontier, region.end}) < 64 * MIB;
}

/* Exact up to 16 pages, then eight classes for each doubling. */
static unsigned size_class_of(size_t pages, size_t *capacity) {
  int shift = pages <= 16 ? 0 : 63 - __builtin_clzl(pages - 1) - 3;
  size_t steps = (pages + ((size_t)1 << shift) - 1) >> shift;
  *capacity = (steps << shift) * page_size;
  return (unsigned)(shift * 8) + (unsigned)steps;
}

static Fence next_fence(size_t size) {
  size_t budget = size < SMALL_BLOCK ? limits.hole_slots / 4 * 3 : limits.hole_slots;
  return hole_slots < budget ? FENCE_HOLE : limits.markers ? FENCE_MARKER : FENCE_NONE;
}

static size_t fence_width(Fence fence, size_t capacity, size_t index) {
  if (fence == FENCE_NONE) return 0;
  if (fence == FENCE_MARKER) return MARKER_PAGES * page_size;
  /* So wide that a jump of many rows lands in a hole. Uneven, so that a regular stride does not hop from block to
   * block, and blocks do not all compete for one set of the TLB. */
  return GREATER(256 * KIB, capacity * (capacity < 64 * MIB ? 16 : 2)) + mix(1, index) % 61 * page_size;
}

static Block *new_slot(Fence fence, unsigned size_class, size_t capacity, size_t body_bytes) {
  size_t index = atomic_load(&block_count), width = fence_width(fence, capacity, index);
  if (index >= limits.slots) return NULL;
  Block **shelf = &shelves[index / BLOCKS_PER_SHELF];
  if (!*shelf && !(*shelf = pages_table(BLOCKS_PER_SHELF * sizeof(Block)))) return NULL;
  for (int attempt = 0; attempt < 8; attempt++) {
    if (span_bytes((Span){frontier, region.end}) < capacity + 2 * width) return NULL;
    Span slot = {frontier, frontier + capacity + 2 * width};
    Span body = {slot.end - width - body_bytes, slot.end - width};
    Span mapped = fence == FENCE_HOLE ? body : slot; /* Slots that touch share one mapping. */
    if (!pages_map(mapped.start, span_bytes(mapped))) {
      if (errno != EEXIST) return NULL;
      frontier += span_bytes(region) / 64; /* Someone else asked for addresses here. */
      continue;
    }
    if (fence == FENCE_MARKER) {
      pages_close(fence, slot.start, (size_t)(body.start - slot.start));
      pages_close(fence, body.end, width);
    }
    Block *block = &(*shelf)[index % BLOCKS_PER_SHELF];
    *block = (Block){
        .slot = slot, .body = body, .data = body.start, .fence = fence, .size_class = size_class, .zeroed = true};
    frontier = slot.end;
    hole_slots += fence == FENCE_HOLE;
    atomic_store_explicit(&block_count, index + 1, memory_order_release);
    return block;
  }
  return NULL;
}

/* Opens or closes leading pages, so that the fence in front is as tight as the one behind. */
static bool fit_body(Block *block, size_t body_bytes) {
  char *start = block->body.end - body_bytes;
  if (start == block->body.start) return true;
  block->zeroed = !span_bytes(block->body);
  if (start > block->body.start)
    pages_close(block->fence, block->body.start, (size_t)(start - block->body.start));
  else if (!pages_open(block->fence, start, (size_t)(block->body.start - start)))
    return false;
  block->data = block->body.start = start;
  return true;
}

static void close_body(Block *block) {
  pages_close(block->fence, block->body.start, span_bytes(block->body));
  block->body.start = block->body.end;
}

static void add_to_free(Block *block) {
  List *list = &free_by_size[block->size_class];
  block->state = BLOCK_FREE;
  if (!span_bytes(block->body)) return link_between(list, BY_SIZE, block, list->last, NULL);
  link_between(list, BY_SIZE, block, NULL, list->first);
  link_between(&pooled, BY_AGE, block, NULL, pooled.first);
  pooled_bytes += span_bytes(block->body);
}

static void take_from_free(Block *block) {
  unlink_from(&free_by_size[block->size_class], BY_SIZE, block);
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
static size_t pool_allowance(void) { return LESSER(peak_live_bytes / 8 * 9 + 96 * MIB - live_bytes, 2048 * MIB); }

static size_t resident_in_quarantine(const Block *block) { return block->zeroed ? 0 : span_bytes(block->body); }

static void release_oldest_quarantined(void) {
  Block *block = quarantined.last;
  unlink_from(&quarantined, BY_AGE, block);
  quarantined_blocks--;
  quarantined_bytes -= resident_in_quarantine(block);
  quarantined_addresses -= span_bytes(block->body);
  if (block->zeroed || !pages_unprotect(block->fence, block->body.start, span_bytes(block->body))) close_body(block);
  add_to_free(block);
}

static Block *take_slot(size_t size) {
  Fence fence = next_fence(size);
  /* Without a fence, a tail of canaries has to fit as well. */
  size_t capacity, body_bytes = round_up(size + (fence == FENCE_NONE ? UNFENCED_TAIL : 0), page_size);
  unsigned size_class = size_class_of(body_bytes / page_size, &capacity);
  Block *block = free_by_size[size_class].first, *other = block;
  for (int tries = 0; other && tries < 8 && span_bytes(block->body) != body_bytes; tries++, other = other->by_size.next)
    if (span_bytes(other->body) == body_bytes) block = other;
  if (!block) return new_slot(fence, size_class, capacity, body_bytes);
  take_from_free(block);
  block->zeroed = false;
  if (fit_body(block, block->fence == FENCE_NONE ? body_bytes : round_up(size, page_size))) return block;
  add_to_free(block);
  return NULL;
}

Block *arena_allocate(size_t size, size_t alignment) {
  if (!size || size > LARGEST_BLOCK) return NULL;
  size_t padded = round_up(size, alignment);
  lock(&arena_lock);
  Block *block = take_slot(padded);
  if (!block && !arena_is_full()) { /* Out of memory: what we hold back belongs to the program. */
    while (quarantined.last) release_oldest_quarantined();
    trim_pool(0);
    block = take_slot(padded);
  }
  if (block) {
    live_bytes += span_bytes(block->body);
    peak_live_bytes = GREATER(peak_live_bytes, live_bytes);
    trim_pool(pool_allowance());
  }
  unlock(&arena_lock);
  if (!block) return NULL;

  bool has_tail = block->fence == FENCE_NONE && padded + UNFENCED_TAIL <= span_bytes(block->body);
  char *data = block->body.end - padded - (has_tail ? UNFENCED_TAIL : 0);
  /* What lay before the last owner's data is canary already. */
  if (data > block->data) memset(block->data, CANARY, (size_t)(data - block->data));
  memset(data + size, CANARY, (size_t)(block->body.end - data) - size);
  memset(&block->life, 0, LIFE_CLEARED_BYTES);
  block->data = data;
  block->size = size;
  block->generation++;
  __atomic_store_n(&block->state, BLOCK_LIVE, __ATOMIC_RELEASE);
  return block;
}

void arena_zero(Block *block) {
  if (block->zeroed) return;
  Span span = block_span(block);
  if (block->size >= 4 * MIB) { /* Like calloc, leave large blocks out of resident memory. */
    Span whole = {page_start(span.start) + page_size, page_start(span.end)};
    pages_zero(whole.start, span_bytes(whole));
    memset(whole.end, 0, (size_t)(span.end - whole.end));
    span.end = whole.start;
  }
  memset(span.start, 0, span_bytes(span));
}

/* Closes those of one block, or all. */
static void close_guards(const Block *only) {
  size_t kept = 0;
  for (size_t i = 0; i < open_guard_count; i++) {
    if (only && open_guards[i].block != only)
      open_guards[kept++] = open_guards[i];
    else
      pages_close_for_reading(open_guards[i].block->fence, open_guards[i].page, page_size);
  }
  open_guard_count = kept;
}

static void close_guards_if_any(const Block *only) {
  if (!atomic_load_explicit(&open_guard_count, memory_order_relaxed)) return;
  lock(&arena_lock);
  close_guards(only);
  unlock(&arena_lock);
}

void arena_close_guards(void) { close_guards_if_any(NULL); }

bool arena_open_guard(Block *block, const void *address) {
  char *page = page_start(address);
  bool is_open = false;
  lock(&arena_lock);
  for (size_t i = 0; i < open_guard_count; i++) is_open |= open_guards[i].page == page; /* By another worker. */
  if (!is_open && block->state == BLOCK_LIVE && !span_holds(block->body, page)) {
    if (open_guard_count == COUNT(open_guards)) close_guards(NULL);
    is_open = pages_open_for_reading(block->fence, page, page_size);
    open_guards[open_guard_count].block = block;
    open_guards[open_guard_count].page = page;
    open_guard_count += is_open;
  }
  unlock(&arena_lock);
  return is_open;
}

void arena_free(Block *block, bool quarantine) {
  close_guards_if_any(block);
  size_t bytes = span_bytes(block->body);
  quarantine &= block->fence != FENCE_NONE;
  if (quarantine) {
    lock(&arena_lock); /* Whoever has paused the arena may be reading the canaries. */
    block->state = BLOCK_QUARANTINED;
    unlock(&arena_lock);
    /* A large block waits without its pages, so that it does not push out all the others. */
    block->zeroed = block->fence == FENCE_MARKER || bytes > limits.quarantine_bytes / 2;
    if (block->zeroed)
      pages_close(block->fence, block->body.start, bytes);
    else
      pages_protect(block->fence, block->body.start, bytes);
  }
  lock(&arena_lock);
  live_bytes -= bytes;
  if (quarantine) {
    link_between(&quarantined, BY_AGE, block, NULL, quarantined.first);
    quarantined_blocks++;
    quarantined_bytes += resident_in_quarantine(block);
    quarantined_addresses += bytes;
    while (quarantined.last != block &&
           (quarantined_blocks > QUARANTINE_BLOCKS || quarantined_bytes > limits.quarantine_bytes ||
            quarantined_addresses > QUARANTINE_ADDRESSES))
      release_oldest_quarantined();
  } else {
    add_to_free(block);
  }
  trim_pool(pool_allowance());
  unlock(&arena_lock);
}

static Span canary_after(const Block *block) { return (Span){block->data + block->size, block->body.end}; }
static Span canary_before(const Block *block, size_t reach) {
  return (Span){GREATER(block->body.start, block->data - reach), block->data};
}
static bool is_intact(Span canary) { return !memcmp(canary.start, canary_image, span_bytes(canary)); }

bool arena_has_damage(const Block *block) {
  return !is_intact(canary_after(block)) || !is_intact(canary_before(block, CANARY_ALL));
}

static Span take_damage(Span canary) {
  if (is_intact(canary)) return (Span){NULL, NULL};
  while (canary.start < canary.end - 1 && *canary.start == (char)CANARY) canary.start++;
  while (canary.end - 1 > canary.start && canary.end[-1] == (char)CANARY) canary.end--;
  memset(canary.start, CANARY, span_bytes(canary));
  return canary;
}

Span arena_take_damage(Block *block, size_t reach) {
  Span damage = take_damage(canary_after(block));
  return damage.start ? damage : take_damage(canary_before(block, reach));
}

Span arena_take_damage_if_live(BlockRef ref, size_t reach, Block *copy) {
  if (!ref.block) return (Span){NULL, NULL};
  /* A block stops being live only under the lock, and becomes live only once it is set up. */
  lock(&arena_lock);
  bool is_live =
      __atomic_load_n(&ref.block->state, __ATOMIC_ACQUIRE) == BLOCK_LIVE && ref.block->generation == ref.generation;
  Span damage = is_live ? arena_take_damage(ref.block, reach) : (Span){NULL, NULL};
  if (damage.start) *copy = *ref.block;
  unlock(&arena_lock);
  return damage;
}

void arena_pause(void) { lock(&arena_lock); }
void arena_resume(void) { unlock(&arena_lock); }
