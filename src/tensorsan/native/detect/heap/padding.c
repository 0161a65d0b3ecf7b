#include "detect/heap/padding.h"

#include <setjmp.h>

#include "base/pages.h"
#include "base/process.h"
#include "call/device.h"
#include "call/foreign.h"
#include "detect/detector.h"
#include "detect/stores.h"
#include "log/events.h"
#include "log/verdict.h"
#include "os/heap.h"

#define PATTERN 0xA5
#define LEAST_PADDING 256
#define MOST_PADDING (16 * KIB)
/* Of a kept block's padding, only so many bytes are looked at, except around the first calls and the inspected ones. */
#define NEAR_BYTES 32
#define THOROUGH_CALLS 1000

#define SMALL_BYTES 64 /* The nodes of a map must leave room for the buffers. */
#define MAX_SMALL (MAX_PADDED * 3 / 4)
/* A call that allocates in a loop would be slowed down. So each call earns some blocks, which may be saved up. */
#define EARNED_BLOCKS 16
#define SAVED_BLOCKS 100000

#define PREVIOUS_IN_USE 1 /* The one bit of glibc's size field that changes while a block is alive. */

typedef struct {
  uint64_t turn;
  bool is_exclusive; /* No other thread was in a call. */
  bool is_thorough;  /* All of each kept block's padding is looked at. */
} Start;

typedef struct {
  bool is_looking, has_skipped;
  sigjmp_buf way_out;
} Looker;

CALL_STATE(Start, start_of)
THREAD_STATE(Looker, looker_of)

void (*_Atomic padding_on_first_call)(void);

/* Threads may lose each other's updates of these, which costs at most a check. */
static _Atomic int64_t credit = SAVED_BLOCKS;
static Thread *_Atomic caller, *_Atomic last_caller;
static _Atomic uint64_t caller_serial, turn; /* The turn changes whenever another thread begins a call. */
static atomic_int thorough_calls;
static Place last_calls[2];

/* What the sandbox that looks for the store watches: a byte, or else the blocks that the repeat allocates anew. */
typedef struct {
  char *byte;
  const void *maker;
  size_t size;
  ptrdiff_t offset;
} Sought;

static Sought sought;

#define GET(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define SET(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

AFTER_FORK {
  if (caller != thread_if_known()) caller = NULL;
}

Thread *padding_caller(void) { return caller; }

Place padding_call_before(const Site *site) { return last_calls[site_same_line(site, last_calls[0].site)]; }

/* ---- allocations ---- */

static size_t padding_of(size_t size) { return round_up(MIN(MAX(size, 1), MOST_PADDING), LEAST_PADDING); }
static uint64_t header_of(const char *start) { return ((const uint64_t *)start)[-1] & ~(uint64_t)PREVIOUS_IN_USE; }

void padding_forget(void *start) {
  Padded block;
  if (padded_find(start, &block)) padded_take_out(&block);
}

/* The thread whose foreign call the calling thread is running, or is a worker of. */
static Thread *running_for(uint64_t *serial) {
  Thread *thread = thread_if_known();
  if ((thread && thread->muted) || !(GET(caller) || (thread && thread->depth))) return NULL;
  Frame frame = frame_current();
  const Call *call = thread ? call_running(thread, frame) : NULL;
  if (call && call_is_foreign(call) && !call->interpreted) {
    *serial = call->serial;
    return thread;
  }
  *serial = GET(caller_serial);
  return frame || call ? NULL : GET(caller);
}

size_t padding_for(size_t size) {
  if (size > SIZE_MAX / 2) return 0;
  if (is_sandboxed) return sought.maker && size == sought.size ? padding_of(size) : 0;
  uint64_t serial;
  Thread *thread = is_asleep ? NULL : running_for(&serial);
  if (!thread) return 0;
  if (GET(credit) > 0 && GET(padded_count) < (size <= SMALL_BYTES ? MAX_SMALL : MAX_PADDED)) return padding_of(size);
  if (!looker_of(thread)->has_skipped) looker_of(thread)->has_skipped = true;
  return 0;
}

void padding_add(char *start, size_t size, const void *maker, bool free_is_seen) {
  memset(start + size, PATTERN, padding_of(size));
  if (is_sandboxed) {
    if (maker == sought.maker) watchpoint_on_byte(start + sought.offset);
    return;
  }
  padding_forget(start);
  Padded block = {
      .start = start, .size = size, .header = header_of(start), .maker = maker, .free_is_seen = free_is_seen};
  block.thread = running_for(&block.made_in);
  SET(credit, GET(credit) - 1);
  if (block.thread) padded_add(block);
}

/* ---- damage ---- */

static Span changed_in(Span span, const char *was, size_t period) {
  char *origin = span.start;
  while (span.start < span.end && *span.start == was[(size_t)(span.start - origin) % period]) span.start++;
  while (span.end > span.start && span.end[-1] == was[(size_t)(span.end - 1 - origin) % period]) span.end--;
  return span;
}

/* Whether glibc can have written this size field. If it has, the block was freed behind our back. */
static bool is_possible_header(const char *start) {
  enum { IS_MAPPED = 2, IN_OTHER_ARENA = 4, FLAGS = 7, SMALLEST_CHUNK = 32, OTHER_ARENA_BYTES = 64 * MIB };
  const uint64_t *fields = (const uint64_t *)start - 2;
  uint64_t bytes = fields[1] & ~(uint64_t)FLAGS;
  if (bytes < SMALLEST_CHUNK || bytes >> 47) return false;
  if (fields[1] & IS_MAPPED)
    return !((fields[0] + bytes) % page_size) && pages_are_mapped(start, bytes - 2 * sizeof bytes);
  if (bytes % (2 * sizeof bytes)) return false;
  return fields[1] & IN_OTHER_ARENA ? bytes < OTHER_ARENA_BYTES : pages_are_mapped(start, bytes - sizeof bytes);
}

static Span find_damage(const Padded *block, size_t reach, bool is_being_freed) {
  char *end = block->start + block->size;
  uint64_t header = header_of(block->start);
  if (header != block->header) {
    if (!is_being_freed || is_possible_header(block->start)) return (Span){0};
    uint64_t then = block->header | (((uint64_t *)block->start)[-1] & PREVIOUS_IN_USE);
    return changed_in((Span){block->start - sizeof then, block->start}, (char *)&then, sizeof then);
  }
  size_t bytes = MIN(reach, padding_of(block->size));
  if (*end == (char)PATTERN && !memcmp(end, end + 1, bytes - 1)) return (Span){0};
  Span damage = changed_in((Span){end, end + bytes}, &(char){(char)PATTERN}, 1);
  /* A new owner of the same chunk would fill it to about its end. */
  return block->free_is_seen || damage.end < end + padding_of(block->size) - LEAST_PADDING / 8 ? damage : (Span){0};
}

static void watch(const void *context) {
  sought = *(const Sought *)context;
  if (!sought.byte) return;
  *sought.byte = (char)PATTERN;
  watchpoint_on_byte(sought.byte);
}

static HeapOverrunEvent event_for(const Padded *block, Span damage, bool is_late) {
  return (HeapOverrunEvent){.culprit = is_late ? block->made.site : NULL,
                            .size = (int64_t)block->size,
                            .offset = damage.start - block->start,
                            .bytes = (int64_t)span_bytes(damage),
                            .goes_on = damage.end == block->start + block->size + padding_of(block->size),
                            .maker = block->maker,
                            .made = block->made.site,
                            .late = is_late};
}

static Store find_store(const Padded *block, const HeapOverrunEvent *event) {
  if (event->late) return (Store){0};
  if (block->is_kept) return store_find(watch, &(Sought){.byte = block->start + event->offset});
  /* glibc itself writes to the lowest byte of the size field. */
  ptrdiff_t offset = MAX(event->offset, 1 - (ptrdiff_t)sizeof block->header);
  return store_find(watch, &(Sought){NULL, block->maker, block->size, offset});
}

/* The start of one of glibc's chunks. The links mean something only while it is free. */
typedef struct Chunk {
  uint64_t previous_size, size;
  const struct Chunk *next, *previous;
} Chunk;

static bool is_readable(const Chunk *chunk) {
  return !((uintptr_t)chunk % sizeof(uint64_t)) && pages_are_mapped((const char *)chunk, sizeof *chunk);
}

/* For a block whose own bit for that has been overwritten. A free chunk is in a list that leads back to it. */
static bool follows_free_chunk(const char *start) {
  const Chunk *own = (const Chunk *)((const uint64_t *)start - 2);
  const Chunk *before = (const Chunk *)((uintptr_t)own - own->previous_size);
  if (own->previous_size % 16 || own->previous_size > 64 * MIB) return false; /* It is the neighbour's data. */
  if (!own->previous_size || !is_readable(before) || (before->size & ~(uint64_t)7) != own->previous_size) return false;
  return is_readable(before->next) && before->next->previous == before;
}

static void report(const Padded *block, Span damage, bool is_late) {
  HeapOverrunEvent event = event_for(block, damage, is_late);
  /* The block is never freed now, but glibc reads its size field when it frees a neighbour. */
  if (event.offset < 0)
    ((uint64_t *)block->start)[-1] = block->header | (follows_free_chunk(block->start) ? 0 : PREVIOUS_IN_USE);
  Store store = find_store(block, &event);
  event.native = (typeof(event.native))STORE_FRAMES(store);
  verdict_report(&HeapOverrunEvent_schema, &event, 0);
}

bool padding_release(void *start, size_t *size) {
  if (is_sandboxed) {
    if (sought.byte || sought.maker) watchpoints_remove((Span){(char *)start - sizeof(uint64_t), heap_span(start).end});
    return false;
  }
  Padded block;
  if (!padded_find(start, &block)) return false;
  Span damage = is_asleep ? (Span){0} : find_damage(&block, SIZE_MAX, true);
  if (!span_bytes(damage)) {
    padded_take_out(&block);
    return false;
  }
  *size = block.size;
  uint64_t serial;
  const Thread *thread = running_for(&serial);
  /* The call may hold locks, and so cannot be repeated before its end. A step of backward has no end to wait for. */
  if (thread && thread == caller)
    padded_mark_freed(&block);
  else if (padded_take_out(&block))
    report(&block, damage, block.is_kept || thread != block.thread || serial != block.made_in);
  return true;
}

void padding_on_fault(void) {
  Thread *thread = thread_if_known();
  if (thread && looker_of(thread)->is_looking) siglongjmp(looker_of(thread)->way_out, 1);
}

/* ---- around calls ---- */

typedef struct {
  Thread *thread;
  Call *call;   /* May be NULL. */
  bool has_run; /* Otherwise it is about to. */
  Start start;
  int next_place;
} Sweep;

static bool is_open(const Thread *thread, uint64_t serial) {
  for (int depth = 0; depth < thread->depth; depth++)
    if (thread->stack[depth].serial == serial) return true;
  return false;
}

static bool is_calls_own(const Sweep *sweep, const Padded *block) {
  return sweep->has_run && sweep->call && block->thread == sweep->thread && block->made_in == sweep->call->serial;
}

static size_t reach_of(const Sweep *sweep) { return sweep->start.is_thorough ? SIZE_MAX : NEAR_BYTES; }

/* Damage that the look before the call would not have shown may be older. */
static bool is_late(const Sweep *sweep, const Padded *block, Span damage) {
  if (is_calls_own(sweep, block)) return false;
  char *end = block->start + block->size;
  bool was_whole = block->is_kept && damage.start >= end && (size_t)(damage.start - end) < reach_of(sweep);
  return !(was_whole && sweep->has_run && sweep->start.is_exclusive && sweep->start.turn == GET(turn));
}

static Span look_at(const Sweep *sweep, const Padded *block) {
  if (block->is_kept && block->free_is_seen)
    return find_damage(block, block->is_freed ? SIZE_MAX : reach_of(sweep), block->is_freed);
  bool is_own = is_calls_own(sweep, block);
  if (block->thread != sweep->thread || (!is_own && is_open(sweep->thread, block->made_in))) return (Span){0};
  Span damage = block->free_is_seen || block->is_freed ? find_damage(block, SIZE_MAX, block->is_freed) : (Span){0};
  if (span_bytes(damage)) return damage;
  bool has_room = block->free_is_seen && padded_keep(block, is_own ? call_place(sweep->call) : (Place){0});
  if (!block->free_is_seen) padded_take_out(block);
  looker_of(sweep->thread)->has_skipped |= !has_room;
  return damage;
}

static bool is_whole_nearby(const char *end) {
  static const unsigned char whole[NEAR_BYTES] = {[0 ... NEAR_BYTES - 1] = PATTERN};
  return end && !memcmp(end, whole, sizeof whole);
}

static void forget_place(int place) {
  Padded block;
  if (padded_read(place, &block)) padded_take_out(&block);
}

/* Takes the next damaged block out of the table. A block that has just been freed may be unmapped under our eyes. */
static bool next_damage(Sweep *sweep, Padded *block, Span *damage) {
  Looker *looker = looker_of(thread_if_known());
  if (sigsetjmp(looker->way_out, 0)) forget_place(sweep->next_place - 1);
  looker->is_looking = true;
  bool is_found = false;
  while (!is_found && sweep->next_place < GET(padded_places)) {
    int place = sweep->next_place++;
    atomic_signal_fence(memory_order_seq_cst);
    if ((!sweep->start.is_thorough && is_whole_nearby(GET(padded_kept_ends[place]))) || !padded_read(place, block))
      continue;
    *damage = look_at(sweep, block);
    is_found = span_bytes(*damage) && padded_take_out(block);
  }
  looker->is_looking = false;
  return is_found;
}

static void check_all(Sweep sweep) {
  Padded block;
  Span damage;
  while (GET(padded_count) && !is_sandboxed && !is_asleep && next_damage(&sweep, &block, &damage))
    report(&block, damage, is_late(&sweep, &block, damage));
}

static Sweep sweep_after(Thread *thread, Call *call) {
  return (Sweep){thread, call, true,
                 call && call->kind == CALL_FOREIGN ? *start_of(call) : (Start){.is_thorough = true}, 0};
}

bool padding_explain_crash(Thread *thread, const void *const *native, int native_count) {
  Thread *own = thread_current();
  if (!thread || !own || is_sandboxed || !padded_count) return false;
  Call *call = call_top(thread);
  while (call && !call_is_foreign(call)) call = call_parent(thread, call);
  Sweep sweep = sweep_after(thread, call);
  Padded block;
  Span damage;
  if (!next_damage(&sweep, &block, &damage)) return false;
  HeapOverrunEvent event = event_for(&block, damage, is_late(&sweep, &block, damage));
  /* To ask whether CUDA has started would need malloc. */
  Store store = thread == own && !backend ? find_store(&block, &event) : (Store){0};
  event.native = (typeof(event.native))STORE_FRAMES(store);
  if (!store.count && event.goes_on && !event.late) event.native = (typeof(event.native)){native, native_count};
  if (event_begin(thread, &HeapOverrunEvent_schema, &event, 0)) event_end(&HeapOverrunEvent_schema, &event);
  return true;
}

static void before_foreign(Thread *thread, Call *call) {
  void (*start_watching)(void) = GET(padding_on_first_call) ? atomic_exchange(&padding_on_first_call, NULL) : NULL;
  if (start_watching) start_watching();
  if (GET(last_caller) != thread) {
    last_caller = thread;
    turn++;
  }
  bool is_thorough = GET(thorough_calls) < THOROUGH_CALLS;
  if (is_thorough) thorough_calls++;
  is_thorough |= foreign_of(call)->inspected;
  *start_of(call) = (Start){GET(turn), !threads_busy(thread), is_thorough};
  check_all((Sweep){thread, call, false, *start_of(call), 0});
  SET(credit, MIN(GET(credit) + EARNED_BLOCKS, SAVED_BLOCKS));
  SET(caller_serial, call->serial);
  SET(caller, thread);
}

static void after_foreign(Thread *thread, Call *call) {
  if (GET(caller) == thread) SET(caller, NULL);
  check_all(sweep_after(thread, call));
  if (!site_same_line(call_site(call), last_calls[0].site)) last_calls[1] = last_calls[0];
  last_calls[0] = call_place(call);
  if (!looker_of(thread)->has_skipped) return;
  looker_of(thread)->has_skipped = false;
  unchecked("overruns of some of native code's own memory", "not all of its blocks could be followed");
}

/* It comes before `borrowed`, which carries out the frees that were put off. */
DETECTOR(.order = ORDER_ERRORS + 1, .in_light_mode = true, .before_foreign = before_foreign,
         .after_foreign = after_foreign);
