/* Finds and mends changed canaries. */
#include "arena_parts.h"

static _Alignas(64) const unsigned char canary_image[4 * KIB] = {[0 ... 4 * KIB - 1] = CANARY};

static Span canary_after(const Block *block) { return (Span){block->data + block->size, block->body.end}; }
static Span canary_before(const Block *block, size_t reach) {
  return (Span){block->data - LESSER(reach, (size_t)(block->data - block->body.start)), block->data};
}

bool canary_is_intact(Span canary) {
  for (; span_bytes(canary) > sizeof canary_image; canary.start += sizeof canary_image) /* With 64 kB pages. */
    if (memcmp(canary.start, canary_image, sizeof canary_image)) return false;
  return !memcmp(canary.start, canary_image, span_bytes(canary));
}

static Span take_damage(Span canary) {
  if (canary_is_intact(canary)) return (Span){NULL, NULL};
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
