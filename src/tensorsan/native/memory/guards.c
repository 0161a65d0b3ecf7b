/* Guard pages that are open for reading. */
#include "memory/arena.h"
#include "memory/arena_parts.h"

static struct {
  Block *block;
  char *page;
} open_guards[64];
static atomic_size_t open_guard_count;

void guards_close(const Block *only) {
  size_t kept = 0;
  for (size_t i = 0; i < open_guard_count; i++) {
    if (only && open_guards[i].block != only)
      open_guards[kept++] = open_guards[i];
    else
      pages_close_for_reading(open_guards[i].block->guard, open_guards[i].page, page_size);
  }
  open_guard_count = kept;
}

void guards_close_if_any(const Block *only) {
  if (!atomic_load_explicit(&open_guard_count, memory_order_relaxed)) return;
  lock(&arena_lock);
  guards_close(only);
  unlock(&arena_lock);
}

void arena_close_guards(void) { guards_close_if_any(NULL); }

bool arena_open_guard(Block *block, const void *address) {
  char *page = page_start(address);
  bool is_open = false;
  lock(&arena_lock);
  for (size_t i = 0; i < open_guard_count; i++) is_open |= open_guards[i].page == page; /* By another worker. */
  if (!is_open && block->status == BLOCK_LIVE && !span_holds(block->body, page)) {
    if (open_guard_count == COUNT(open_guards)) guards_close(NULL);
    is_open = pages_open_for_reading(block->guard, page, page_size);
    open_guards[open_guard_count].block = block;
    open_guards[open_guard_count].page = page;
    open_guard_count += is_open;
  }
  unlock(&arena_lock);
  return is_open;
}
