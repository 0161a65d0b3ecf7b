#include "context/threads.h"

#include "base/pages.h"
#include "base/process.h"

StateLayout call_layout = {.capacity = 64 * KIB}, thread_layout = {.capacity = 64 * KIB};
pthread_key_t thread_key;
Thread *main_thread;
_Atomic uint64_t ticks;
atomic_bool threads_are_many;
static Thread *_Atomic all_threads; /* Records are reused and never freed, so anyone may walk the list. */

static void retire(void *record) {
  Thread *thread = record;
  if (thread == main_thread) main_thread = NULL;
  thread->depth = thread->muted = 0;
  thread->python = NULL;
  thread->engine.key = NULL;
  thread->pending = false;
  thread->in_use = false;
}

bool threads_init(void) { return !pthread_key_create(&thread_key, retire); }
Thread *threads_first(void) { return all_threads; }

Thread *thread_create(void) {
  Thread *thread = all_threads;
  while (thread && atomic_exchange(&thread->in_use, true)) thread = thread->next;
  if (!thread) {
    thread = pages_table(sizeof *thread + thread_layout.used + MAX_CALL_DEPTH * call_layout.used);
    if (!thread) return NULL;
    char *call_states = thread->state + thread_layout.used;
    for (size_t i = 0; i < MAX_CALL_DEPTH; i++) thread->stack[i].state = call_states + i * call_layout.used;
    thread->in_use = true;
    thread->next = all_threads;
    while (!atomic_compare_exchange_weak(&all_threads, &thread->next, thread)) continue;
    if (thread->next) threads_are_many = true;
  }
  thread->id = thread->first_id = own_thread_id();
  thread->calls = MAX(thread->calls, (uint64_t)thread->id << 40); /* Serial numbers differ between threads. */
  pthread_setspecific(thread_key, thread);
  if (is_main_thread()) main_thread = thread;
  return thread;
}

AFTER_FORK {
  Thread *survivor = thread_if_known();
  for (Thread *thread = all_threads; thread; thread = thread->next)
    if (thread != survivor) retire(thread);
  if (survivor) survivor->id = own_thread_id();
}

static void clear_operands(Operands *operands) {
  operands->count = 0;
  operands->has_other_tensors = operands->is_incomplete = false;
}

Call *call_push(Thread *thread, CallKind kind, const void *key, const char *name, Frame frame) {
  if (thread->depth == MAX_CALL_DEPTH) {
    unchecked("some operators and native calls", "they were nested more than 48 deep");
    return NULL;
  }
  Call *parent = call_top(thread), *call = &thread->stack[thread->depth];
  call->kind = kind;
  call->opaque = call->is_extension_node = call->interpreted = call->is_generated = call->moves_storage = false;
  call->has_no_other_subscriber = false;
  call->focus = 0;
  call->serial = ++thread->calls;
  call->key = key;
  call->name = name;
  call->code = NULL;
  call->op = NULL;
  call->frame = frame;
  call->site = parent && parent->frame == frame ? parent->site : NULL;
  clear_operands(&call->inputs);
  clear_operands(&call->outputs);
  if (!parent) thread->python = frame ? python_thread_state() : NULL;
  thread->active_at = tick();
  thread->depth++;
  return call;
}

Call *call_reopen(Thread *thread, const void *key) {
  int depth = thread->depth;
  while (depth && thread->stack[depth - 1].key != key) depth--;
  if (!depth) return NULL;
  thread->depth = depth;
  return call_top(thread);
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
