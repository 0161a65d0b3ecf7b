#include "memory/unmapped.h"

#include <sys/mman.h>

#include "base/pages.h"
#include "base/process.h"

#define LARGEST_HELD ((size_t)1 << 38)

typedef struct {
  Span span;
  UnmappingRecord how;
  bool is_held;
} Unmapped;

typedef struct {
  atomic_uint count;
  Unmapped items[32];
} Ring;

static Lock unmapped_lock;
/* Apart, so that the many mappings which nothing points into do not push out the others. */
static Ring held, others;

AFTER_FORK { unlock(&unmapped_lock); }

static bool reserve(Span span) {
  if (span_bytes(span) > LARGEST_HELD || pages_byte_limit() != SIZE_MAX) return false;
  /* The address is a hint, because another thread may have taken it by now. */
  char *start = mmap(span.start, span_bytes(span), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start != span.start && start != MAP_FAILED) munmap(start, span_bytes(span));
  return start == span.start;
}

static void release(Unmapped *unmapped) {
  if (unmapped->is_held) munmap(unmapped->span.start, span_bytes(unmapped->span));
  unmapped->is_held = false;
}

void unmapped_note(Span span, UnmappingRecord how, bool holds) {
  holds = holds && reserve(span);
  Ring *ring = holds ? &held : &others;
  lock(&unmapped_lock);
  Unmapped *oldest = &ring->items[ring->count++ % COUNT(ring->items)];
  release(oldest);
  *oldest = (Unmapped){span, how, holds};
  unlock(&unmapped_lock);
}

static Unmapped *latest_in(Ring *ring, const char *address) {
  for (unsigned back = 1; back <= MIN(ring->count, COUNT(ring->items)); back++) {
    Unmapped *unmapped = &ring->items[(ring->count - back) % COUNT(ring->items)];
    if (span_holds(unmapped->span, address)) return unmapped;
  }
  return NULL;
}

static Unmapped look_up(const char *address) {
  lock(&unmapped_lock);
  const Unmapped *found = latest_in(&held, address), *other = latest_in(&others, address);
  if (other && !(found && found->is_held)) found = other;
  Unmapped copy = found ? *found : (Unmapped){0};
  unlock(&unmapped_lock);
  return copy;
}

UnmappingRecord unmapped_find(const char *address) {
  Unmapped found = look_up(address);
  return found.how.is_set && (found.is_held || !pages_are_mapped(address, 1)) ? found.how : (UnmappingRecord){0};
}

bool unmapped_is_held(const char *address) { return held.count && look_up(address).is_held; }

void unmapped_release(const char *address) {
  lock(&unmapped_lock);
  Unmapped *found = latest_in(&held, address);
  if (found) release(found);
  unlock(&unmapped_lock);
}
