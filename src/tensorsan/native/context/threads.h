/* What each thread is doing: its stack of operators, backward nodes and calls into foreign code. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/process.h"
#include "base/state.h"
#include "context/sites.h"
#include "memory/allocation.h"

#define MAX_CALL_DEPTH 48

typedef struct Operator Operator;
typedef struct Operand Operand;

/* See call/operands.h. */
typedef struct {
  Operand *items;
  int count, capacity;
  bool has_other_tensors; /* Some are not listed because they are not plain: sparse ones or wrappers, say. */
  bool is_incomplete;     /* There were more than are followed. */
} Operands;

typedef struct {
  CallKind kind;
  bool is_extension_node;       /* A step of backward that an extension wrote in C++. */
  bool opaque;                  /* The operators that it calls are its own business. */
  bool has_no_other_subscriber; /* Known of an operator: nothing else listens to the profiler hook. */
  bool interpreted;             /* Its body is Python, yet it counts as one foreign call. */
  bool is_generated;            /* A kernel that Inductor wrote. */
  bool has_masked_loads;        /* Those of such a kernel take whole vectors, also in a loop's tail. */
  bool moves_storage;           /* What it frees is a storage's old memory. */
  int focus;                    /* For such a kernel, the argument that a report would be about, counted from 1. */
  unsigned has;                 /* For an operator. See detector.h. */
  uint64_t serial;
  const void *key; /* Tells its end from another's. */
  const char *name;
  const void *code; /* The native function, where its name has to be looked up. */
  const Operator *op;
  Frame frame; /* The innermost Python frame when it began. */
  const Site *site;
  int64_t sequence; /* Autograd's number for a node. */
  Operands inputs, outputs;
  char *state; /* For CALL_STATE. It is not cleared, so it holds what the last call at this depth left. */
} Call;

typedef struct Thread {
  struct Thread *next;
  atomic_bool in_use;
  pid_t id, first_id; /* A fork leaves `first_id` as it is. */
  PyThreadState *python;
  int muted;    /* Our own code is running. */
  bool pending; /* It has recorded something, and `verdict_settle` is due. */
  bool last_event_was_new;
  uint64_t active_at; /* In ticks. */
  uint64_t calls, foreign_calls;
  uint64_t last_ended;   /* The serial number of the call that ended last. */
  uint64_t last_made_in; /* And of the latest in which it allocated. */
  /* Autograd's engine, while it works on a node. Around the node's own call, it casts and adds up the gradients. */
  struct {
    const void *key;
    int64_t sequence;
  } engine;
  int depth;
  Call stack[MAX_CALL_DEPTH];
  _Alignas(8) char state[];
} Thread;

extern StateLayout call_layout, thread_layout;
#define CALL_STATE(Type, name) DEFINE_STATE(Call, call_layout, Type, name)
#define THREAD_STATE(Type, name) DEFINE_STATE(Thread, thread_layout, Type, name)

extern pthread_key_t thread_key;
extern Thread *main_thread;
extern _Atomic uint64_t ticks;
extern atomic_bool threads_are_many;

bool threads_init(void);
Thread *thread_create(void);
Thread *threads_first(void);

/* Dynamic thread-local storage may allocate in a signal handler, and other libraries need the static kind. So this is a
 * key. */
static inline Thread *thread_if_known(void) { return is_main_thread() ? main_thread : pthread_getspecific(thread_key); }

static inline Thread *thread_current(void) {
  Thread *thread = thread_if_known();
  return thread ? thread : thread_create();
}

/* Orders events between threads. A locked instruction is spent only once there is a second one. */
static inline uint64_t tick(void) {
  if (threads_are_many) return atomic_fetch_add_explicit(&ticks, 1, memory_order_relaxed) + 1;
  uint64_t now = atomic_load_explicit(&ticks, memory_order_relaxed) + 1;
  atomic_store_explicit(&ticks, now, memory_order_relaxed);
  return now;
}

static inline Call *call_top(Thread *thread) { return thread->depth ? &thread->stack[thread->depth - 1] : NULL; }

/* The call whose own native code is running: NULL if there is none, or if it has called back into Python. */
static inline Call *call_running(Thread *thread, Frame frame) {
  Call *call = call_top(thread);
  return call && (call->frame == frame || call->interpreted) ? call : NULL;
}

/* Whether an operator that starts now is the business of the one that calls it. */
static inline bool call_is_inside_opaque(Thread *thread, Frame frame) {
  const Call *top = call_top(thread);
  return top && top->opaque && top->frame == frame;
}

/* The native code that made the call, or NULL if Python did. */
static inline Call *call_parent(Thread *thread, Call *call) {
  return call > thread->stack && call[-1].frame == call->frame ? call - 1 : NULL;
}

static inline bool call_is_foreign(const Call *call) { return call->kind == CALL_FOREIGN || call->is_extension_node; }

static inline const Site *call_site(Call *call) {
  if (!call->site) call->site = site_of_user(call->frame);
  return call->site;
}

/* The lines of a report, innermost first. */
static inline int thread_stack(Thread *thread, Frame innermost, const Site **stack, int most) {
  const Call *call = thread ? call_top(thread) : NULL;
  return sites_focus(stack, sites_of_stack(innermost, stack, most), most, call ? call->focus : 0);
}

static inline Place call_place(Call *call) { return (Place){call_site(call), call->name}; }

/* NULL if the stack is full. */
Call *call_push(Thread *thread, CallKind kind, const void *key, const char *name, Frame frame);
/* Finds an open call and drops any that were abandoned above it. The caller pops it with `call_pop`. */
Call *call_reopen(Thread *thread, const void *key);
static inline void call_pop(Thread *thread) { thread->last_ended = thread->stack[--thread->depth].serial; }
/* The innermost call of a kind, or NULL. */
Call *call_enclosing(Thread *thread, CallKind kind);
/* The outermost of the calls that one Python expression led to: what the user would say is running. */
Call *call_outermost(Thread *thread, Frame frame);

/* Whether any other thread is inside a call. */
bool threads_busy(const Thread *except);
