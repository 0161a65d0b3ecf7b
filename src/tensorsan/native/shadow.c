#include "shadow.h"

#include <stdlib.h>

#include "events.h"
#include "flags.h"

struct Shadow {
  Mark mark;
  size_t itemsize, count;
  uint64_t digest; /* Of the block, when the flags were last right. */
  char flags[];
};

static Lock shadow_lock;

static uint64_t digest_of(const Block *block) {
  View whole = view_of_bytes(block->data, block->size);
  return view_hash(&whole, view_span(&whole));
}

static void drop(Block *block) {
  free(block->life.shadow);
  block->life.shadow = NULL;
}

static Shadow *shadow_if_valid(Block *block) {
  Shadow *shadow = block->life.shadow;
  if (shadow && (!shadow->count || block->life.contested || shadow->digest != digest_of(block))) drop(block);
  return block->life.shadow;
}

static char *flag_at(const Block *block, const char *element) {
  return &block->life.shadow->flags[(size_t)(element - block->data) / block->life.shadow->itemsize];
}

size_t shadow_read(Block *block, const View *view, const View *flags, Mark *mark) {
  size_t count = 0;
  lock(&shadow_lock);
  const Shadow *shadow = shadow_if_valid(block);
  if (shadow && shadow->itemsize == view->dtype->itemsize) {
    Cursor element = cursor_on(view), flag = cursor_on(flags);
    for (int64_t left = view_numel(view); left--; cursor_next(&element), cursor_next(&flag))
      if (*flag_at(block, element.at)) *flag.at = 1, count++;
    if (count) *mark = shadow->mark;
  }
  unlock(&shadow_lock);
  return count;
}

static void copy_flags(Block *block, const View *view, const View *flags) {
  Cursor element = cursor_on(view), flag = cursor_on(flags);
  for (int64_t left = view_numel(view); left--; cursor_next(&element), cursor_next(&flag)) {
    char *own = flag_at(block, element.at);
    block->life.shadow->count += (size_t)(*flag.at - *own);
    *own = *flag.at;
  }
}

void shadow_clear(Block *block, const View *view) {
  View clear = flags_uniform(false);
  lock(&shadow_lock);
  const Shadow *shadow = shadow_if_valid(block);
  if (shadow && shadow->itemsize == view->dtype->itemsize && view_broadcast(&clear, view))
    copy_flags(block, view, &clear);
  else
    drop(block);
  unlock(&shadow_lock);
}

void shadow_write(Block *block, const View *view, const View *flags, Mark mark) {
  Life *life = &block->life;
  size_t itemsize = view->dtype->itemsize, elements = block->size / itemsize;
  if (life->contested || life->from_numpy || life->shared_with_numpy || elements > MAX_FLAGS)
    return event_unchecked("some integers and truth values that depend on unwritten memory",
                           "their tensor has over 4 million elements, or is shared with NumPy or a collective");
  lock(&shadow_lock);
  if (life->shadow && life->shadow->itemsize != itemsize) drop(block);
  if (!life->shadow) life->shadow = calloc(1, sizeof(Shadow) + elements + 1);
  if (life->shadow) {
    life->shadow->mark = mark;
    life->shadow->itemsize = itemsize;
    life->shadow->digest = digest_of(block);
    copy_flags(block, view, flags);
    if (!life->shadow->count) drop(block);
  }
  unlock(&shadow_lock);
}

void shadow_seal(Block *block) {
  lock(&shadow_lock);
  if (block->life.shadow) block->life.shadow->digest = digest_of(block);
  unlock(&shadow_lock);
}

void shadow_drop(Block *block) {
  if (!block->life.shadow) return;
  lock(&shadow_lock);
  drop(block);
  unlock(&shadow_lock);
}

void shadow_after_fork(void) { unlock(&shadow_lock); }
