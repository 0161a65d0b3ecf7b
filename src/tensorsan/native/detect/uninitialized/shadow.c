#include "detect/uninitialized/shadow.h"

#include <stdlib.h>

#include "base/flags.h"
#include "base/process.h"

struct Shadow {
  Mark mark;
  size_t itemsize, count;
  uint64_t digest; /* Of the block, when the flags were last right. */
  char flags[];
};

static Lock shadow_lock;

static uint64_t digest_of(const Block *block) { return bytes_hash(1, block->data, block->size); }

static void drop(Block *block) {
  free(uninit_of(block)->shadow);
  uninit_of(block)->shadow = NULL;
}

static Shadow *shadow_if_valid(Block *block) {
  Shadow *shadow = uninit_of(block)->shadow;
  if (shadow && (!shadow->count || block->reach.has_unseen_writers || shadow->digest != digest_of(block))) drop(block);
  return uninit_of(block)->shadow;
}

static char *flag_at(const Block *block, const char *element) {
  return &uninit_of(block)->shadow->flags[(size_t)(element - block->data) / uninit_of(block)->shadow->itemsize];
}

size_t shadow_read(Block *block, const View *view, const View *flags, Mark *mark) {
  size_t count = 0;
  lock(&shadow_lock);
  const Shadow *shadow = shadow_if_valid(block);
  if (shadow && shadow->itemsize == view->dtype->itemsize) {
    Cursor element = cursor_on(view), flag = cursor_on(flags);
    for (int64_t left = view_numel(view); left--; cursor_next(&element), cursor_next(&flag))
      if (*flag_at(block, element.at)) {
        *flag.at = 1;
        count++;
      }
    if (count) *mark = shadow->mark;
  }
  unlock(&shadow_lock);
  return count;
}

bool shadow_is_computed(Block *block) {
  lock(&shadow_lock);
  bool is_computed = uninit_of(block)->shadow && uninit_of(block)->shadow->mark.cause;
  unlock(&shadow_lock);
  return is_computed;
}

static void copy_flags(Block *block, const View *view, const View *flags) {
  Cursor element = cursor_on(view), flag = cursor_on(flags);
  for (int64_t left = view_numel(view); left--; cursor_next(&element), cursor_next(&flag)) {
    char *own = flag_at(block, element.at);
    uninit_of(block)->shadow->count += (size_t)(*flag.at - *own);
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

void shadow_count_unchecked(void) {
  unchecked("some integers and truth values that depend on unwritten memory",
            "their tensor has over 4 million elements, or is shared with NumPy or a collective");
}

void shadow_write(Block *block, const View *view, const View *flags, Mark mark) {
  Uninit *uninit = uninit_of(block);
  size_t itemsize = view->dtype->itemsize, elements = block->size / itemsize;
  if (block->reach.has_unseen_writers || block_is_seen_by_numpy(block) || elements > MAX_FLAGS)
    return shadow_count_unchecked();
  lock(&shadow_lock);
  if (uninit->shadow && uninit->shadow->itemsize != itemsize) drop(block);
  if (!uninit->shadow) uninit->shadow = calloc(1, sizeof(Shadow) + elements + 1);
  if (uninit->shadow) {
    uninit->shadow->mark = mark;
    uninit->shadow->itemsize = itemsize;
    uninit->shadow->digest = digest_of(block);
    copy_flags(block, view, flags);
    if (!uninit->shadow->count) drop(block);
  }
  unlock(&shadow_lock);
}

void shadow_take_digest(Block *block) {
  lock(&shadow_lock);
  if (uninit_of(block)->shadow) uninit_of(block)->shadow->digest = digest_of(block);
  unlock(&shadow_lock);
}

void shadow_drop(Block *block) {
  if (!uninit_of(block)->shadow) return;
  lock(&shadow_lock);
  drop(block);
  unlock(&shadow_lock);
}

AFTER_FORK { unlock(&shadow_lock); }
