#include "detect/nonfinite/origins.h"

#include <stdio.h>

#include "base/process.h"
#include "context/forward.h"
#include "context/torch_state.h"
#include "log/events.h"

#define LONGEST_CHAIN 4

Lock origins_lock;
Origin *newest_origin;
static Origin *buckets[1024];

AFTER_FORK { unlock(&origins_lock); }

void where_take(Where *where, Thread *thread, Call *call) {
  Frame frame = frame_current();
  Call *node = call_enclosing(thread, CALL_NODE);
  bool is_recomputed = node && frame != node->frame && torch_is_recomputing();
  if (is_recomputed) node = NULL;
  const Call *outermost = call && call->kind == CALL_OPERATOR ? call_outermost(thread, frame) ?: call : call;
  where->frame_count = thread_stack(thread, frame, where->stack, WHERE_FRAMES);
  where->package_frame_count = node ? 0 : sites_of_packages(frame, where->package_frames, PACKAGE_FRAMES);
  where->step = steps_so_far();
  where->name = call ? call->name : NULL;
  where->call = (CallRecord){0};
  if (outermost)
    where->call = (CallRecord){.kind = outermost->kind,
                               .name = outermost->name,
                               .dispatched = outermost->op,
                               .running = true,
                               .code = outermost->code};
  *where->node = '\0';
  where->forward = node ? forward_site(node->sequence) : NULL;
  if (node) snprintf(where->node, sizeof where->node, "%s", node->name);
  if (!node && !is_recomputed && thread->engine.key) {
    where->forward = forward_site(thread->engine.sequence);
    strcpy(where->node, "AccumulateGrad");
  }
  if (where->forward && (!node || where_site(where) == call_site(node))) {
    where->stack[0] = where->forward;
    where->frame_count = 1;
  }
}

static int chain_length(const Origin *origin) { return origin ? 1 + chain_length(origin->source) : 0; }

Origin *origin_at(const Where *where, const Origin *like) {
  if (chain_length(like->source) >= LONGEST_CHAIN) return like->source;
  Origin **bucket = SLOT(buckets, where_site(where));
  for (Origin *known = *bucket; known; known = known->next)
    if (where_site(&known->where) == where_site(where) && known->where.name == where->name &&
        known->sort == like->sort && known->birth == like->birth && known->source == like->source &&
        known->is_in_backward == like->is_in_backward)
      return known;
  Origin *origin = malloc(sizeof *origin);
  if (!origin) return NULL;
  *origin = *like;
  origin->where = *where;
  origin->next = *bucket;
  origin->older = newest_origin;
  return newest_origin = *bucket = origin;
}

OriginRecord origin_record(const Origin *origin, CallRecord calls[2]) {
  if (!origin) return (OriginRecord){0};
  const Where *where = &origin->where;
  int count = 0;
  if (*where->node) calls[count++] = (CallRecord){.kind = CALL_NODE, .name = where->node, .forward = where->forward};
  if (where->call.name) calls[count++] = where->call;
  return (OriginRecord){.is_set = true,
                        .birth = origin->birth,
                        .cause = {true,
                                  {where->stack, where->frame_count},
                                  {calls, count},
                                  {where->package_frames, where->package_frame_count},
                                  where->step,
                                  0},
                        .operator_ = where->name,
                        .module = origin->module,
                        .view = &origin->view,
                        .device = gpu_of(origin->device),
                        .position = origin->position,
                        .elements = origin->elements,
                        .value = bits_of(origin->value),
                        .inputs = {origin->inputs, origin->input_count}};
}
