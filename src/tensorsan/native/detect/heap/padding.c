#include "detect/heap/padding.h"

#include <setjmp.h>

#include "base/pages.h"
#include "base/process.h"
#include "call/device.h"
#include "detect/detector.h"
#include "detect/stores.h"
#include "log/events.h"
#include "log/verdict.h"
#include "os/heap.h"

#define PATTERN 0xA5
#define LEAST_PADDING 256
#define MOST_PADDING (16 * KIB)
#define NEAR_BYTES 16 /* Of a kept block's padding, so many are looked at around every call. */

#define MAX_BLOCKS 128
#define MAX_KEPT 32
#define SMALL_BYTES 64 /* The nodes of a map must leave room for the buffers. */
#define MAX_SMALL (MAX_BLOCKS * 3 / 4)
/* A call that allocates in a loop would be slowed down. So each call earns some blocks, which may be saved up. */
#define EARNED_BLOCKS 16
#define SAVED_BLOCKS 100000

#define CLAIMED ((char *)1)
#define PREVIOUS_IN_USE 1 /* The one bit of glibc's size field that changes while a block is alive. */

typedef struct {
  uint64_t id;
  char *start;
  size_t size;
  uint64_t header;
  const void *maker;
  const Thread *thread;
  uint64_t made_in; /* The serial number of that thread's call. */
  bool free_is_seen;
  bool is_kept;  /* It has outlived that call. */
  bool is_freed; /* It was damaged, and waits for the end of the running call. */
  Place made;    /* If it is kept. */
} Padded;

typedef struct {
  uint64_t turn;
  bool is_exclusive;
} Start;

typedef struct {
  bool is_looking, has_skipped;
  sigjmp_buf way_out;
} Looker;

CALL_STATE(Start, start_of)
THREAD_STATE(Looker, looker_of)

void (*_Atomic padding_on_first_call)(void);
_Atomic uint8_t padded_by_hash[16384];

/* `free` may come from any thread and in any state, so there is no lock. Whoever takes a start out owns its record. */
static char *_Atomic starts[MAX_BLOCKS];
static Padded records[MAX_BLOCKS];
static atomic_int block_count, places_used;
static _Atomic uint64_t last_id;

/* Threads may lose each other's updates of these, which costs at most a check. */
static _Atomic int64_t credit = SAVED_BLOCKS;
static Thread *_Atomic caller, *_Atomic last_caller;
static _Atomic uint64_t caller_serial, turn; /* The turn changes whenever another thread begins a call. */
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

/* ---- the table ---- */

static size_t padding_of(size_t size) { return round_up(MIN(MAX(size, 1), MOST_PADDING), LEAST_PADDING); }
static uint64_t header_of(const char *start) { return ((const uint64_t *)start)[-1] & ~(uint64_t)PREVIOUS_IN_USE; }

static bool read_record(int place, Padded *block) {
  char *start = starts[place];
  if (!start || start == CLAIMED) return false;
  *block = records[place];
  return block->start == start;
}

static int find(const char *start, Padded *block) {
  for (int place = 0; padding_may_have(start) && place < GET(places_used); place++)
    if (GET(starts[place]) == start && read_record(place, block)) return place;
  return -1;
}

/* False if another thread has been quicker. What was read from the block since then means nothing. */
static bool take_out(int place, const Padded *block) {
  char *start = block->start;
  if (!atomic_compare_exchange_strong(&starts[place], &start, CLAIMED)) return false;
  bool is_same = records[place].id == block->id;
  atomic_store_explicit(&starts[place], is_same ? NULL : start, memory_order_release);
  if (!is_same) return false;
  --*SLOT(padded_by_hash, start);
  block_count--;
  return true;
}

void padding_forget(void *start) {
  Padded block;
  int place = find(start, &block);
  if (place >= 0) take_out(place, &block);
}

/* The thread whose foreign call the calling thread is running, or is a worker of. */
static Thread *running_for(uint64_t *serial) {
  Thread *thread = thread_if_known();
  if (thread && thread->muted) return NULL;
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
  if (GET(credit) > 0 && GET(block_count) < (size <= SMALL_BYTES ? MAX_SMALL : MAX_BLOCKS)) return padding_of(size);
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
  Padded block = {++last_id, start, size, header_of(start), maker, .free_is_seen = free_is_seen};
  block.thread = running_for(&block.made_in);
  SET(credit, GET(credit) - 1);
  for (int place = 0; block.thread && place < MAX_BLOCKS; place++) {
    char *none = NULL;
    if (GET(starts[place]) || !atomic_compare_exchange_strong(&starts[place], &none, CLAIMED)) continue;
    records[place] = block;
    for (int used = places_used; used <= place && !atomic_compare_exchange_weak(&places_used, &used, place + 1);)
      continue;
    ++*SLOT(padded_by_hash, start);
    block_count++;
    atomic_store_explicit(&starts[place], start, memory_order_release);
    return;
  }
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

static void report(const Padded *block, Span damage, bool is_late) {
  HeapOverrunEvent event = event_for(block, damage, is_late);
  /* The block is never freed now, but glibc reads its size field when it frees a neighbour. */
  if (event.offset < 0) ((uint64_t *)block->start)[-1] = block->header | PREVIOUS_IN_USE;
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
  int place = find(start, &block);
  if (place < 0) return false;
  Span damage = is_asleep ? (Span){0} : find_damage(&block, SIZE_MAX, true);
  if (!span_bytes(damage)) {
    take_out(place, &block);
    return false;
  }
  *size = block.size;
  uint64_t serial;
  const Thread *thread = running_for(&serial);
  /* The call may hold locks, and so cannot be repeated before its end. A step of backward has no end to wait for. */
  if (thread && thread == caller)
    records[place].is_freed = true;
  else if (take_out(place, &block))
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
  const Call *call; /* May be NULL. */
  bool has_run;     /* Otherwise it is about to. */
  bool is_exclusive;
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

/* Damage that the look before the call would not have shown may be older. */
static bool is_late(const Sweep *sweep, const Padded *block, Span damage) {
  if (is_calls_own(sweep, block)) return false;
  bool is_near = (size_t)(damage.start - block->start - (ptrdiff_t)block->size) < NEAR_BYTES;
  return !(sweep->has_run && sweep->is_exclusive && block->is_kept && is_near);
}

/* Drops the oldest of those from the same code, which has most likely made a list or a cache, or else the oldest. */
static void make_room_to_keep(const void *maker) {
  int kept = 0, chosen_place = -1;
  Padded block, chosen = {0};
  for (int place = 0; place < GET(places_used); place++) {
    if (!read_record(place, &block) || !block.is_kept || block.is_freed) continue;
    bool is_alike = block.maker == maker;
    if (kept++ && (is_alike == (chosen.maker == maker) ? block.id > chosen.id : !is_alike)) continue;
    chosen = block;
    chosen_place = place;
  }
  if (kept >= MAX_KEPT) take_out(chosen_place, &chosen);
}

static void keep(int place, const Padded *block, Place made) {
  if (!block->free_is_seen) {
    take_out(place, block);
    return;
  }
  if (GET(block_count) > MAX_KEPT) make_room_to_keep(block->maker);
  /* If another thread has freed it just now, a newer block is kept early, and loses only its line. */
  records[place].made = made;
  records[place].is_kept = true;
}

static Span look_at(Sweep *sweep, int place, Padded *block) {
  if (!read_record(place, block)) return (Span){0};
  if (block->is_kept)
    return find_damage(block, block->is_freed || !sweep->call ? SIZE_MAX : NEAR_BYTES, block->is_freed);
  bool is_own = is_calls_own(sweep, block);
  if (block->thread != sweep->thread || (!is_own && is_open(sweep->thread, block->made_in))) return (Span){0};
  Span damage = block->free_is_seen || block->is_freed ? find_damage(block, SIZE_MAX, block->is_freed) : (Span){0};
  if (!span_bytes(damage)) keep(place, block, is_own ? call_place((Call *)sweep->call) : (Place){0});
  return damage;
}

/* Takes the next damaged block out of the table. A block that has just been freed may be unmapped under our eyes. */
static bool next_damage(Sweep *sweep, Padded *block, Span *damage) {
  Looker *looker = looker_of(thread_if_known());
  if (sigsetjmp(looker->way_out, 0)) take_out(sweep->next_place++, block);
  looker->is_looking = true;
  bool is_found = false;
  for (; !is_found && sweep->next_place < GET(places_used); sweep->next_place++) {
    if (!GET(starts[sweep->next_place])) continue;
    atomic_signal_fence(memory_order_seq_cst);
    *damage = look_at(sweep, sweep->next_place, block);
    is_found = span_bytes(*damage) && take_out(sweep->next_place, block);
  }
  looker->is_looking = false;
  return is_found;
}

static void check_all(Sweep sweep) {
  Padded block;
  Span damage;
  while (GET(block_count) && !is_sandboxed && !is_asleep && next_damage(&sweep, &block, &damage))
    report(&block, damage, is_late(&sweep, &block, damage));
}

static Sweep sweep_after(Thread *thread, const Call *call) {
  bool is_exclusive = call && call->kind == CALL_FOREIGN && start_of(call)->is_exclusive;
  return (Sweep){thread, call, true, is_exclusive && start_of(call)->turn == GET(turn), 0};
}

bool padding_explain_crash(Thread *thread, const void *const *native, int native_count) {
  Thread *own = thread_current();
  if (!thread || !own || is_sandboxed || !block_count) return false;
  const Call *call = call_top(thread);
  while (call && !call_is_foreign(call)) call = call_parent(thread, (Call *)call);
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
  check_all((Sweep){.thread = thread, .call = call});
  if (GET(last_caller) != thread) {
    last_caller = thread;
    turn++;
  }
  *start_of(call) = (Start){GET(turn), !threads_busy(thread)};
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
  unchecked("overruns of some of native code's own memory", "a call allocated too many blocks to pad them all");
}

/* It comes before `borrowed`, which carries out the frees that were put off. */
DETECTOR(.order = ORDER_ERRORS + 1, .in_light_mode = true, .before_foreign = before_foreign,
         .after_foreign = after_foreign);
