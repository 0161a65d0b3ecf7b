#include "threads.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "events.h"
#include "writers.h"

pthread_key_t thread_key;
_Atomic uint64_t ticks;
atomic_bool threads_are_many;
static Thread *_Atomic all_threads; /* Records are reused and never freed, so anyone may walk the list. */

static void retire(void *record) {
  Thread *thread = record;
  thread->depth = thread->muted = 0;
  thread->state = NULL;
  thread->pending = false;
  thread->in_use = false;
}

bool threads_init(void) { return !pthread_key_create(&thread_key, retire); }
Thread *threads_first(void) { return all_threads; }

Thread *thread_create(void) {
  Thread *thread = all_threads;
  while (thread && atomic_exchange(&thread->in_use, true)) thread = thread->next;
  if (!thread) {
    if (!(thread = pages_table(sizeof *thread))) return NULL;
    thread->in_use = true;
    thread->next = all_threads;
    while (!atomic_compare_exchange_weak(&all_threads, &thread->next, thread)) continue;
    if (thread->next) threads_are_many = true;
  }
  thread->id = (pid_t)syscall(SYS_gettid);
  thread->calls = GREATER(thread->calls, (uint64_t)thread->id << 40); /* Serial numbers differ between threads. */
  pthread_setspecific(thread_key, thread);
  return thread;
}

void threads_after_fork(void) {
  Thread *survivor = thread_if_known();
  for (Thread *thread = all_threads; thread; thread = thread->next)
    if (thread != survivor) retire(thread);
  if (survivor) survivor->id = (pid_t)syscall(SYS_gettid);
}

Call *call_push(Thread *thread, CallKind kind, const void *key, const char *name, Frame frame) {
  if (thread->depth == MAX_CALL_DEPTH) {
    event_unchecked("some operators and native calls", "they were nested more than 48 deep");
    return NULL;
  }
  Call *parent = call_top(thread), *call = &thread->stack[thread->depth];
  call->kind = kind;
  call->opaque = call->is_extensions = call->interpreted = call->wrote_saved = call->has_outsider =
      call->copy_source_known = false;
  call->serial = ++thread->calls;
  call->key = key;
  call->name = name;
  call->code = NULL;
  call->operator = NULL;
  call->frame = frame;
  call->site = parent && parent->frame == frame ? parent->site : NULL;
  call->block_count = 0;
  call->written = 0;
  call->saved_device = -1;
  call->misfit_storage = call->device_source = NULL;
  call->copy_source.block = NULL;
  call->meets_marks = false;
  if (!parent) thread->state = frame ? PyGILState_GetThisThreadState() : NULL;
  thread->active_at = tick();
  thread->depth++;
  return call;
}

Call *call_reopen(Thread *thread, const void *key) {
  for (int depth = thread->depth; depth; depth--)
    if (thread->stack[depth - 1].key == key) return &thread->stack[(thread->depth = depth) - 1];
  return NULL;
}

void call_add_block(Call *call, Block *block, bool written) {
  if (call->block_count < MAX_CALL_BLOCKS) {
    call->written |= (uint32_t)written << call->block_count;
    call->blocks[call->block_count++] = block_ref(block);
  }
  if (written) writers_note(block);
}

Call *call_enclosing(Thread *thread, CallKind kind) {
  for (int depth = thread->depth; depth--;)
    if (thread->stack[depth].kind == kind) return &thread->stack[depth];
  return NULL;
}

Call *call_outermost(Thread *thread, Frame frame) {
  Call *call = call_running(thread, frame);
  while (call && call->kind == CALL_OPERATOR && call > thread->stack && call[-1].frame == frame &&
         call[-1].kind != CALL_NODE)
    call--;
  return call;
}

bool threads_busy(const Thread *except) {
  for (Thread *thread = all_threads; thread; thread = thread->next)
    if (thread != except && thread->in_use && thread->depth) return true;
  return false;
}

bool threads_have_others(void) {
  const PyThreadState *own = PyGILState_GetThisThreadState();
  return !own || own->prev || own->next;
}
