#include "context/forward.h"

#include "context/torch_state.h"

static struct {
  int64_t sequence;
  const Site *site;
  pid_t thread;
  bool ambiguous, is_recomputed;
} nodes[32768];

/* Checkpointing on a GPU makes nodes on the backward thread, with numbers that the main thread has used too. They run
 * inside the step that has made them, or never. */
static struct {
  int64_t sequence;
  const Site *site;
  const Thread *thread;
  uint64_t maker; /* That step's serial number. */
} recomputed[4096];

void forward_note(Thread *thread, int64_t sequence, const Site *site) {
  __auto_type node = &nodes[(uint64_t)sequence % COUNT(nodes)];
  bool taken = node->site && node->sequence == sequence && !node->is_recomputed;
  const Call *maker = thread->engine.key && torch_is_recomputing() ? call_enclosing(thread, CALL_NODE) : NULL;
  if (maker) {
    recomputed[(uint64_t)sequence % COUNT(recomputed)] = (typeof(*recomputed)){sequence, site, thread, maker->serial};
    if (taken) return;
  }
  node->is_recomputed = maker;
  /* Each thread counts from 0. */
  node->ambiguous =
      taken && (node->ambiguous || (node->thread != thread->first_id && !site_same_line(node->site, site)));
  node->sequence = sequence;
  node->site = site;
  node->thread = thread->first_id;
}

static const Site *recomputed_site(int64_t sequence) {
  __auto_type node = &recomputed[(uint64_t)sequence % COUNT(recomputed)];
  const Thread *thread = thread_if_known();
  if (!thread || node->thread != thread || node->sequence != sequence) return NULL;
  bool is_inside = false;
  for (const Call *call = thread->stack; call < thread->stack + thread->depth; call++) {
    if (is_inside && call->kind == CALL_NODE && call->sequence == sequence) return node->site;
    is_inside |= call->serial == node->maker;
  }
  return NULL;
}

const Site *forward_site(int64_t sequence) {
  const Site *site = recomputed_site(sequence);
  if (site) return site;
  __auto_type node = &nodes[(uint64_t)sequence % COUNT(nodes)];
  return node->sequence == sequence && !node->ambiguous ? node->site : NULL;
}

const Site *forward_stand_in(Thread *thread) {
  const Call *node = thread ? call_enclosing(thread, CALL_NODE) : NULL;
  return node ? forward_site(node->sequence) : NULL;
}

const Site *forward_in_place_of(Thread *thread, const Site *here) {
  const Site *forward = here && here->owner != OWNER_USER ? forward_stand_in(thread) : NULL;
  return forward && forward->owner == OWNER_USER ? forward : NULL;
}
