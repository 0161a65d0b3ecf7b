/* What each thread is doing: its stack of operators, backward nodes and calls into foreign code. */
#pragma once

#include <pthread.h>

#include "arena.h"
#include "device_api.h"
#include "sites.h"

#define MAX_CALL_DEPTH 48
#define MAX_CALL_BLOCKS 24
#define RECENT_BLOCKS 8
#define HANDED_BLOCKS 64

typedef struct Operator Operator;
typedef struct Boundary Boundary;
typedef struct Flow Flow;
typedef struct Dependence Dependence;

typedef enum {
  CALL_OPERATOR, /* One of torch's own. */
  CALL_FOREIGN,  /* Someone else's native code, through the dispatcher or around it. */
  CALL_QUIET,    /* Native code that is only named in reports. */
  CALL_NODE,     /* A step of backward. */
} CallKind;

typedef struct {
  CallKind kind;
  bool is_extensions; /* A step of backward that an extension wrote in C++. */
  bool opaque;        /* The operators that it calls are its own business. */
  bool interpreted;   /* Its body is Python, yet it counts as one native call. */
  uint64_t serial;
  const void *key; /* Tells its end from another's. */
  const char *name;
  const void *code; /* The native function, where its name has to be looked up. */
  const Operator *operator;
  Frame frame; /* The innermost Python frame when it began. */
  const Site *site;
  int64_t sequence; /* Autograd's number for a node. */

  /* The blocks of its arguments, to tell which one a stray access belongs to. */
  int block_count;
  BlockRef blocks[MAX_CALL_BLOCKS];
  uint32_t written; /* A bit for each of `blocks`. */
  bool used_device, given_broken_on_device;
  bool has_outsider;
  View outsider; /* An argument that is not in the arena. */

  /* What the checks at an operator's start leave for those at its end. */
  BlockRef copy_source;
  size_t kept_bytes;
  int saved_device; /* Where it writes to a tensor that autograd saved, or -1. */
  View saved_on_device;
  DeviceMark device_mark;     /* For its results. */
  const char *device_source;  /* The storage of its first argument on a device. */
  const void *misfit_storage; /* Set if `outsider` does not fit its storage. Only to compare. */
  bool meets_marks, wrote_saved, copy_source_known;

  /* These are kept for the next call at this depth. */
  Boundary *boundary;
  Flow *flow;
  Dependence *dependence;
} Call;

typedef struct Thread {
  struct Thread *next;
  atomic_bool in_use;
  pid_t id;
  PyThreadState *state;
  int muted;    /* Our own code is running. */
  bool pending; /* It recorded something that Python should hear about. */
  bool inspected_since_backward;
  bool has_news;      /* Its last event was no repeat. */
  uint64_t active_at; /* In ticks. */
  uint64_t calls, foreign_calls;
  uint64_t last_ended;   /* The serial number of the call that ended last. */
  uint64_t last_made_in; /* And of the latest in which it allocated. */
  int depth;
  BlockRef recent[RECENT_BLOCKS]; /* The last blocks whose address it gave out. */
  unsigned recent_count;
  BlockRef handed[HANDED_BLOCKS]; /* Some that it gave to foreign code, which may have kept them. */
  View misfit;                    /* The last tensor without the memory for its shape whose address it gave out, */
  uint64_t misfit_call;           /* and `foreign_calls` during the call after that. */
  Block device_copy;              /* See copies.h. */
  int device_of_copy;
  Call stack[MAX_CALL_DEPTH];
} Thread;

extern pthread_key_t thread_key;
extern _Atomic uint64_t ticks;
extern atomic_bool threads_are_many;

bool threads_init(void);
Thread *thread_create(void);
Thread *threads_first(void);
void threads_after_fork(void);

/* Not thread-local storage, which may allocate in a signal handler, and whose static kind other libraries need. */
static inline Thread *thread_if_known(void) { return pthread_getspecific(thread_key); }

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

static inline bool call_is_foreign(const Call *call) { return call->kind == CALL_FOREIGN || call->is_extensions; }

static inline const Site *call_site(Call *call) {
  return call->site ? call->site : (call->site = site_of_user(call->frame));
}

/* NULL if the stack is full. */
Call *call_push(Thread *thread, CallKind kind, const void *key, const char *name, Frame frame);
/* Finds an open call and drops any that were abandoned above it. The caller pops it with `call_pop`. */
Call *call_reopen(Thread *thread, const void *key);
static inline void call_pop(Thread *thread) { thread->last_ended = thread->stack[--thread->depth].serial; }
void call_add_block(Call *call, Block *block, bool written);
/* The innermost call of a kind, or NULL. */
Call *call_enclosing(Thread *thread, CallKind kind);
/* The outermost of the calls that one Python expression led to: what the user would say is running. */
Call *call_outermost(Thread *thread, Frame frame);

/* Whether any other thread is inside a call. */
bool threads_busy(const Thread *except);
/* Whether there are other Python threads. Needs no GIL. */
bool threads_have_others(void);
