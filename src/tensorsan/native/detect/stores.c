#include "detect/stores.h"

#include <unistd.h>

#include "base/process.h"
#include "call/again.h"
#include "call/device.h"
#include "call/foreign.h"
#include "call/operands.h"
#include "detect/replay.h"
#include "log/budget.h"
#include "log/events.h"
#include "memory/arena.h"
#include "os/libraries.h"

#define HANG_SECONDS 5 /* Of processor time. */

/* A program that goes on may do the same damage in every step, and its repeats are only counted. */
static const Budget searches_per_line = {.first = 4};
static _Atomic uint32_t searches[4096];

/* In the sandbox. */
static struct {
  int output;
  void (*watch)(const void *context);
  const void *context;
} search;

static bool is_in(const void *code, const char *const *libraries) {
  const char *library = code_find(code).library;
  while (library && *libraries && !strstr(library, *libraries)) libraries++;
  return library && *libraries;
}

/* A kernel may leave the store to memcpy, or to an operator of torch's. If Python has done that, there is no kernel.
 * This runs in the sandbox, because a look at a damaged library may fault, and the finding is not recorded yet. */
static Store from_the_kernel_on(Store store) {
  static const char *const helpers[] = {"/libc.so", "/torch/lib/", "/libgomp", NULL};
  static const char *const callers[] = {"/libpython3",     "/libffi",       "/_ctypes.",
                                        "/_cffi_backend.", "/watch/_core.", NULL};
  int first = 0;
  while (first < store.count && is_in(store.frames[first], helpers)) first++;
  const char *library = first < store.count ? code_find(store.frames[first]).library : NULL;
  if (!library || !*library || is_in(store.frames[first], callers)) return (Store){0};
  store.count -= first;
  memmove(store.frames, store.frames + first, (size_t)store.count * sizeof *store.frames);
  return store;
}

static Store collect(Sandbox *sandbox) {
  Store told[2];
  size_t length;
  sandbox_finish(sandbox, told, sizeof told, HANG_SECONDS, &length);
  return length == sizeof *told ? *told : (Store){0};
}

/* The one that Python has made. Code that is compiled on the fly has no lines to find. */
static Call *repeatable_call(Thread *thread) {
  Call *call = thread && !thread->muted ? call_running(thread, frame_current()) : NULL;
  while (call && call_parent(thread, call)) call--;
  if (!call || call->kind != CALL_FOREIGN) return NULL;
  Route route = foreign_of(call)->route;
  return route == ROUTE_OPERATOR || Route_is_direct[route] ? call : NULL;
}

static void start_watching(void) {
  watchpoints_start(search.output, from_the_kernel_on);
  search.watch(search.context);
}

Store store_find(void (*watch)(const void *context), const void *context) {
  Thread *thread = thread_if_known();
  Call *call = HAS_WATCHPOINTS && !is_sandboxed ? repeatable_call(thread) : NULL;
  if (!call) return (Store){0};
  uint64_t line = mix_text(site_hash(call_site(call)), call->name);
  if (!budget_allows(&searches_per_line, ++searches[line % COUNT(searches)])) return (Store){0};
  if (backend && device_count_if_started() >= 0) return (Store){0}; /* Such a process cannot be copied safely. */

  Span storages[MAX_FOREIGN_OPERANDS];
  size_t count = 0;
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (count < COUNT(storages)) storages[count++] = view_storage(&operand->view);
  Sandbox sandbox;
  if (!replay_fork(&sandbox, storages, count)) return (Store){0};
  if (sandbox.pid) return collect(&sandbox);
  search = (typeof(search)){sandbox.pipe, watch, context};
  call_again(thread, call, start_watching);
  _exit(0);
}

static struct {
  size_t size;
  ptrdiff_t offset;
} sought;

static void watch_if_alike(const Block *block, bool is_new) {
  if (!is_new)
    watchpoints_remove(block->body);
  else if (block->size == sought.size && span_holds(block->body, block->data + sought.offset))
    watchpoint_on_byte(block->data + sought.offset);
}

typedef struct {
  const Block *block;
  char *byte;
  bool is_calls_own;
} Redzone;

static void watch_redzone(const void *context) {
  const Redzone *redzone = context;
  arena_observer = watch_if_alike;
  /* The repeat makes the call's results and temporaries anew. */
  if (redzone->is_calls_own)
    sought = (typeof(sought)){redzone->block->size, redzone->byte - redzone->block->data};
  else
    watchpoint_on_byte(redzone->byte);
}

Store store_find_in_redzone(const Block *block, char *byte) {
  Thread *thread = thread_if_known();
  const Call *call = repeatable_call(thread);
  uint64_t made_in = block->allocation.made_in;
  return store_find(watch_redzone,
                    &(Redzone){block, byte, call && made_in >= call->serial && made_in <= thread->calls});
}

static void watch_view(const void *view) {
  arena_observer = watch_if_alike;
  watchpoint_on_view(view);
}

Store store_find_in_operand(const Operand *operand) { return store_find(watch_view, &operand->view); }

Store store_find_ahead(char *byte, void (*run)(void *context), void *context) {
  Sandbox sandbox;
  if (!HAS_WATCHPOINTS || !is_sandboxed || !replay_fork(&sandbox, NULL, 0)) return (Store){0};
  if (sandbox.pid) return collect(&sandbox);
  events_close_pipe();
  watchpoints_start(sandbox.pipe, from_the_kernel_on);
  watchpoint_on_byte(byte);
  run(context);
  _exit(0);
}
