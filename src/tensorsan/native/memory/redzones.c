/* Finds and mends changed redzones. */
#include "memory/arena.h"
#include "memory/arena_parts.h"

static _Alignas(64) const unsigned char redzone_image[4 * KIB] = {[0 ... 4 * KIB - 1] = REDZONE};

static Span redzone_after(const Block *block) { return (Span){block->data + block->size, block->body.end}; }
static Span redzone_before(const Block *block, size_t reach) {
  return (Span){block->data - MIN(reach, (size_t)(block->data - block->body.start)), block->data};
}

bool redzone_is_intact(Span redzone) {
  for (; span_bytes(redzone) > sizeof redzone_image; redzone.start += sizeof redzone_image) /* With 64 kB pages. */
    if (memcmp(redzone.start, redzone_image, sizeof redzone_image)) return false;
  return !memcmp(redzone.start, redzone_image, span_bytes(redzone));
}

static Span take_damage(Span redzone) {
  if (redzone_is_intact(redzone)) return (Span){NULL, NULL};
  while (redzone.start < redzone.end - 1 && *redzone.start == (char)REDZONE) redzone.start++;
  while (redzone.end - 1 > redzone.start && redzone.end[-1] == (char)REDZONE) redzone.end--;
  memset(redzone.start, REDZONE, span_bytes(redzone));
  return redzone;
}

Span arena_take_damage(Block *block, size_t reach) {
  Span damage = take_damage(redzone_after(block));
  return damage.start ? damage : take_damage(redzone_before(block, reach));
}

Span arena_take_damage_if_live(BlockRef ref, size_t reach, Block *copy) {
  if (!ref.block) return (Span){NULL, NULL};
  /* A block stops being live only under the lock, and becomes live only once it is set up. */
  lock(&arena_lock);
  bool is_live =
      __atomic_load_n(&ref.block->status, __ATOMIC_ACQUIRE) == BLOCK_LIVE && ref.block->allocation.id == ref.id;
  Span damage = is_live ? arena_take_damage(ref.block, reach) : (Span){NULL, NULL};
  if (damage.start) *copy = *ref.block;
  unlock(&arena_lock);
  return damage;
}

bool arena_has_redzone_word(Span span) {
  const uint32_t *words = (const uint32_t *)round_up((uintptr_t)span.start, sizeof *words);
  uint32_t any = 0; /* With no early exit, the compiler can vectorise the loop. */
  for (ptrdiff_t i = 0; i < (span.end - (char *)words) / 4; i++) any |= words[i] == REDZONE * 0x01010101u;
  return any;
}
