#include "detect/uninitialized/causes.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/pattern.h"
#include "context/forward.h"
#include "log/events.h"

#define BUCKETS 1024
#define KEPT_FRAMES 12

struct Cause {
  Cause *next;
  const Site *origin, *stack[KEPT_FRAMES], *deepest, *forward, *partly_written;
  const char *call, *node;
  const void *code;
  bool is_foreign, is_dispatched;
  View view;
  const char *first;
  size_t count;
  int device;
};

static Cause *_Atomic buckets[BUCKETS];
static const Cause *_Atomic first_cause;

static void describe(Cause *cause, Thread *thread, Frame innermost, const Site *here) {
  int depth = 0;
  for (Frame frame = innermost; here && frame && depth < KEPT_FRAMES; frame = frame_caller(frame))
    if (site_at(frame) && site_at(frame)->owner >= here->owner) cause->stack[depth++] = site_at(frame);
  cause->deepest = site_at(innermost);
  const Call *call = call_outermost(thread, innermost), *node = call_enclosing(thread, CALL_NODE);
  if (call && call != node) {
    cause->call = call->name;
    cause->code = call->code;
    cause->is_foreign = call->kind == CALL_FOREIGN;
    cause->is_dispatched = call->op;
  }
  if (node) {
    cause->node = strdup(node->name);
    cause->forward = forward_site(node->sequence);
  }
}

/* `block` is searched for the details that `found` lacks, if the cause is new. */
static const Cause *intern(Thread *thread, const DeviceUninitialized *found, const Block *block) {
  const Site *origin = found->origin;
  const View *view = &found->view;
  Frame frame = frame_current();
  const Site *here = site_of_user(frame);
  const Call *call = call_outermost(thread, frame);
  const char *name = call && call->kind != CALL_NODE ? call->name : NULL;
  Cause *_Atomic *bucket = &buckets[mix_pointer(mix_pointer(0, origin), here) % BUCKETS];
  for (const Cause *known = *bucket; known; known = known->next)
    if (known->origin == origin && known->stack[0] == here && known->call == name) return known;

  Cause *cause = calloc(1, sizeof *cause);
  if (!cause) return NULL;
  cause->origin = origin;
  cause->view = *view;
  cause->first = found->first;
  cause->count = found->count;
  cause->device = found->device;
  cause->partly_written = found->partly_written;
  describe(cause, thread, frame, here);
  /* An operator that picks a few rows of a huge, lazily filled block must not have us touch all of it. */
  const DType *dtype = block ? uninit_of(block)->dtype : NULL;
  if (dtype && (!uninit_of(block)->is_lazy || span_bytes(view_span(view)) <= 64 * MIB)) {
    cause->first = pattern_find(view, view_span(view), dtype, PATTERN_ANY);
    cause->count = pattern_count(view, dtype, NULL);
  }
  cause->next = *bucket;
  while (!atomic_compare_exchange_weak(bucket, &cause->next, cause)) continue;
  if (!first_cause) first_cause = cause;
  return cause;
}

const Cause *cause_here(Thread *thread, const Site *origin, const Block *block, const View *view) {
  return intern(thread, &(DeviceUninitialized){.view = *view, .device = DEVICE_HOST, .origin = origin}, block);
}

const Cause *cause_on_device(Thread *thread, const DeviceUninitialized *found) { return intern(thread, found, NULL); }

const Cause *cause_first(void) { return first_cause; }

const Site *cause_site(const Cause *cause) { return cause->stack[0]; }

static void write_calls(const Cause *cause) {
  json_open("calls", '[');
  if (cause->node) {
    json_open(NULL, '{');
    json_text("kind", "node");
    json_text("name", cause->node);
    event_site("forward", cause->forward);
    json_close('}');
  }
  if (cause->call) {
    json_open(NULL, '{');
    json_text("kind", cause->is_foreign ? "foreign" : "operator");
    json_text("name", cause->call);
    json_flag("dispatched", cause->is_dispatched);
    json_flag("running", true);
    if (cause->code) event_code("code", cause->code);
    json_close('}');
  }
  json_close(']');
}

void event_cause(const Cause *cause) {
  event_view("view", &cause->view);
  json_address("address", cause->first ? cause->first : cause->view.data);
  json_number("elements", (int64_t)cause->count);
  event_site("origin", cause->origin);
  event_site("partly_written", cause->partly_written);
  if (cause->device != DEVICE_HOST) json_number("device", cause->device);
  json_open("cause", '{'); /* As an event of its own would have had them. */
  json_open("stack", '[');
  for (int i = 0; i < KEPT_FRAMES; i++) event_site(NULL, cause->stack[i]);
  json_close(']');
  event_site("deepest", cause->deepest);
  write_calls(cause);
  json_close('}');
}
