#include "detect/borrowed.h"

#include "base/pages.h"
#include "base/process.h"
#include "context/callback.h"
#include "detect/detector.h"
#include "log/verdict.h"
#include "memory/unmapped.h"
#include "os/heap.h"

#define QUARANTINE_BYTES (64 * MIB)
#define LARGEST_PUT_OFF (16 * MIB)
#define LARGEST_ON_HEAP (32 * MIB) /* glibc gives a larger block a mapping of its own, unless it has room to spare. */

typedef struct {
  const void *data;
  const Site *site;
} Borrowed;

typedef struct {
  Span span;
  void (*release)(void *);
  const Site *borrowed, *freed;
} Quarantined;

typedef struct {
  const void *storage, *data;
  PyObject *owner; /* The storage keeps it alive for as long as it has `data`. */
  const Site *site;
} Buffer;

#define LARGEST_FREES 4
#define LAST_FREES 28

/* Some frees of a foreign call: the largest, and then the last. */
typedef struct {
  unsigned count;
  Freed items[LARGEST_FREES + LAST_FREES];
  size_t largest_bytes[LARGEST_FREES];
  Freed large;   /* Of those above LARGEST_PUT_OFF, only the last waits. */
  Span unmapped; /* And above LARGEST_ON_HEAP, none. */
} PutOff;

CALL_STATE(PutOff, put_off_by)

/* Nothing tells us when a tensor stops borrowing, so in each row the newest pushes out the oldest. */
static Borrowed borrowed[1024][4];
static atomic_bool has_borrowed;
static Buffer buffers[4096];

static Lock quarantine_lock;
static Quarantined quarantine[32];
static unsigned oldest;
static atomic_uint quarantined_count;
static size_t quarantined_bytes;

AFTER_FORK { unlock(&quarantine_lock); }

static Borrowed *find_borrowed(const void *data) {
  Borrowed *row = *SLOT(borrowed, data);
  for (size_t i = 0; i < COUNT(*borrowed); i++)
    if (row[i].data == data) return &row[i];
  return NULL;
}

void borrowed_note(const void *data, const Site *site) {
  Borrowed *row = *SLOT(borrowed, data), *replaced = find_borrowed(data);
  for (size_t i = 0; !replaced; i++)
    if (!row[i].data || i + 1 == COUNT(*borrowed)) replaced = &row[i];
  for (; replaced > row; replaced--) *replaced = replaced[-1];
  *row = (Borrowed){data, site};
  if (!has_borrowed) has_borrowed = true;
}

const Site *borrowed_forget(Span memory) {
  const Site *site = NULL;
  for (size_t row = 0; has_borrowed && row < COUNT(borrowed); row++)
    for (Borrowed *known = borrowed[row]; known < borrowed[row] + COUNT(*borrowed); known++) {
      if ((size_t)((const char *)known->data - memory.start) >= span_bytes(memory)) continue;
      site = known->site;
      known->data = NULL;
    }
  return site;
}

void borrowed_note_buffer(const void *storage, PyObject *owner, const Site *site) {
  Buffer *buffer = SLOT(buffers, storage);
  if (owner && buffer->storage && buffer->storage != storage)
    unchecked("some tensors from frombuffer", "too many were alive to follow each one's buffer");
  if (owner) *buffer = (Buffer){storage, *storage_data(storage), owner, site};
  if (!owner && buffer->storage == storage) buffer->storage = NULL;
}

static bool has_room_for(Span span) {
  return quarantined_count < COUNT(quarantine) && quarantined_bytes + span_bytes(span) <= QUARANTINE_BYTES;
}

/* Keeps malloc from reusing the memory, so that whatever still points at it is surely stale. */
static void add_to_quarantine(Quarantined memory) {
  lock(&quarantine_lock);
  while (quarantined_count && !has_room_for(memory.span)) {
    Quarantined leaving = quarantine[oldest++ % COUNT(quarantine)];
    quarantined_count--;
    quarantined_bytes -= span_bytes(leaving.span);
    unlock(&quarantine_lock); /* One allocator may be built on another, whose `free` is hooked. */
    leaving.release(leaving.span.start);
    lock(&quarantine_lock);
  }
  quarantine[(oldest + quarantined_count++) % COUNT(quarantine)] = memory;
  quarantined_bytes += span_bytes(memory.span);
  unlock(&quarantine_lock);
}

bool borrowed_quarantine(Freed freed, size_t header) {
  char *pointer = freed.pointer;
  for (char *data = pointer; data <= pointer + header; data += sizeof(void *)) {
    Borrowed *known = find_borrowed(data);
    if (!known || !span_holds(heap_span(pointer), data)) continue;
    known->data = NULL;
    if (span_bytes(heap_span(pointer)) > QUARANTINE_BYTES) return false; /* malloc unmaps it, so its use faults. */
    add_to_quarantine((Quarantined){heap_span(pointer), freed.release, known->site, site_current()});
    return true;
  }
  return false;
}

static void swap(Freed *a, Freed *b) {
  Freed first = *a;
  *a = *b;
  *b = first;
}

/* Returns the one that has to make room. A result's memory may be followed by many smaller frees, as of a map's nodes.
 */
static Freed put_off_free(PutOff *put_off, Freed freed) {
  swap(&freed, &put_off->items[LARGEST_FREES + put_off->count++ % LAST_FREES]);
  if (!freed.pointer) return freed;
  size_t bytes = span_bytes(heap_span(freed.pointer)), *sizes = put_off->largest_bytes, least = 0;
  for (size_t i = 1; i < LARGEST_FREES; i++)
    if (sizes[i] < sizes[least]) least = i;
  if (bytes <= sizes[least]) return freed;
  sizes[least] = bytes;
  swap(&freed, &put_off->items[least]);
  return freed;
}

void borrowed_free_after_call(Freed freed) {
  Thread *thread = thread_if_known();
  const Call *call = thread ? call_top(thread) : NULL;
  if (call && call->kind == CALL_FOREIGN) {
    PutOff *put_off = put_off_by(call);
    Span memory = heap_span(freed.pointer);
    if (span_bytes(memory) <= LARGEST_PUT_OFF) {
      freed = put_off_free(put_off, freed);
    } else if (span_bytes(memory) <= LARGEST_ON_HEAP) {
      swap(&freed, &put_off->large);
    } else {
      put_off->unmapped = memory;
    }
  }
  if (freed.pointer) freed.release(freed.pointer);
}

static void check_buffer(const Operand *operand) {
  const Buffer *buffer = SLOT(buffers, operand->storage);
  if (buffer->storage != operand->storage || buffer->data != operand->view.base) return;
  Span now, used = view_span(&operand->view);
  const char *type;
  if (!callback_find_buffer(thread_current(), buffer->owner, &now, &type)) return;
  if (used.start < now.start || used.end > now.end)
    REPORT(StaleBorrowEvent, .view = &operand->view, .memory = MEMORY_BUFFER, .owner = type, .borrowed = buffer->site,
           .unmapped = unmapped_find(used.end - 1));
}

static void check_quarantine(const View *view) {
  if (!quarantined_count || view_numel(view) <= 0) return;
  Quarantined found = {0};
  lock(&quarantine_lock);
  for (unsigned i = 0; i < quarantined_count; i++) {
    const Quarantined *memory = &quarantine[(oldest + i) % COUNT(quarantine)];
    if (span_holds(memory->span, view->data)) found = *memory;
  }
  unlock(&quarantine_lock);
  if (found.span.start)
    REPORT(StaleBorrowEvent, .view = view, .memory = MEMORY_HEAP, .borrowed = found.borrowed, .freed = found.freed);
}

void borrowed_check(const Operand *operand) {
  if (operand->block.block || operand->condition == OPERAND_MISFIT || view_numel(&operand->view) <= 0) return;
  check_buffer(operand);
  check_quarantine(&operand->view);
}

static void before_operator(Thread *thread, Call *call, Values inputs UNUSED) {
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    if (operand->use > USE_UNKNOWN) borrowed_check(operand);
    /* With `out.set_(from_blob(...))`, foreign code hands memory out without returning it. */
    if (call->moves_storage && !operand->block.block && operand->view.base && call_parent(thread, call))
      borrowed_note(operand->view.base, call_site(call));
  }
}

static void before_replays(Thread *thread UNUSED, Call *call) {
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (!operand->block.block) check_quarantine(&operand->view);
}

/* The stack below our own frame is dead, and so is that below the call's key, which is in our caller's frame. */
static bool is_on_dead_stack(const char *address, const Call *call) {
  const char *here = __builtin_frame_address(0), *key = call->key;
  if ((size_t)(here + 64 * KIB - address) > 8 * MIB) return false; /* Asking for the stack is slow. */
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes)) return false;
  void *low;
  size_t size;
  pthread_attr_getstack(&attributes, &low, &size);
  pthread_attr_destroy(&attributes);
  Span stack = {low, (char *)low + size};
  /* A coroutine runs on a stack whose bounds we do not know. */
  if (!span_holds(stack, here) || !span_holds(stack, address)) return false;
  return address < here || (span_holds(stack, key) && address < key);
}

static bool quarantine_if_holding(Freed *freed, const char *data, const Site *site) {
  if (!freed->pointer || !span_holds(heap_span(freed->pointer), data)) return false;
  add_to_quarantine((Quarantined){heap_span(freed->pointer), freed->release, site, site});
  freed->pointer = NULL;
  return true;
}

static bool has_freed(Call *call, const char *data) {
  PutOff *put_off = put_off_by(call);
  for (size_t i = 0; i < COUNT(put_off->items); i++)
    if (quarantine_if_holding(&put_off->items[i], data, call_site(call))) return true;
  return quarantine_if_holding(&put_off->large, data, call_site(call)) ||
         (span_holds(put_off->unmapped, data) && !pages_are_mapped(data, 1));
}

static void check_result(Call *call, const View *view) {
  if (has_freed(call, view->data))
    REPORT(StaleBorrowEvent, .view = view, .memory = MEMORY_HEAP, .result = true);
  else if (is_on_dead_stack(view->data, call))
    REPORT(StaleBorrowEvent, .view = view, .memory = MEMORY_STACK, .result = true);
  else
    borrowed_note(view->base, call_site(call));
}

static void release(Freed *waiting) {
  Freed freed = *waiting;
  waiting->pointer = NULL;
  if (freed.pointer) freed.release(freed.pointer);
}

static void after_foreign(Thread *thread UNUSED, Call *call) {
  FOR_HOST_OPERANDS (result, &call->outputs) {
    bool borrows = result->form == FORM_TENSOR && !result->block.block && result->condition == OPERAND_SOUND;
    if (borrows && view_numel(&result->view)) check_result(call, &result->view);
  }
  PutOff *put_off = put_off_by(call);
  for (size_t i = 0; put_off->count && i < LARGEST_FREES + MIN(put_off->count, LAST_FREES); i++)
    release(&put_off->items[i]);
  release(&put_off->large);
  put_off->count = 0;
  put_off->unmapped = (Span){0};
  memset(put_off->largest_bytes, 0, sizeof put_off->largest_bytes);
}

DETECTOR(.order = ORDER_ERRORS + 2, .in_light_mode = true, .needs_any = HAS_NO_BLOCK,
         .before_operator = before_operator, .before_replays = before_replays, .after_foreign = after_foreign,
         .before_generated = before_replays);
