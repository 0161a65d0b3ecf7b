#include "pipeline/whereabouts.h"

#include <stdio.h>
#include <stdlib.h>

#include "call/foreign.h"
#include "call/operands.h"
#include "context/forward.h"
#include "log/events.h"

struct Whereabouts {
  LocatedEvent place;
  uint64_t variant;
  PlaceRoom room;
  char node_name[128];
  Numbers numbers;
  OperandRecord given[EVENT_OPERANDS];
  View views[EVENT_OPERANDS];
};

/* A step of backward takes its name with it. Only the innermost one's is shown. */
static void keep_node_name(Whereabouts *then) {
  for (int depth = 0; depth < then->place.calls.count; depth++) {
    CallRecord *call = &then->room.calls[depth];
    if (call->kind != CALL_NODE || !call->name) continue;
    snprintf(then->node_name, sizeof then->node_name, "%s", call->name);
    call->name = then->node_name;
  }
}

static void keep_arguments(Whereabouts *then, const Call *call) {
  then->place.given.items = then->given;
  then->place.given.count = MIN(call->inputs.count, EVENT_OPERANDS);
  for (int i = 0; i < then->place.given.count; i++) {
    then->views[i] = call->inputs.items[i].view;
    then->given[i] = operand_record(&call->inputs.items[i]);
    then->given[i].view = &then->views[i];
  }
  if (call->kind != CALL_FOREIGN) return;
  then->numbers = foreign_of(call)->numbers;
  then->place.integers.items = then->numbers.items;
  then->place.integers.count = then->numbers.count;
}

Whereabouts *whereabouts_now(void *thread) {
  Whereabouts *now = malloc(sizeof *now);
  if (!now) return NULL;
  Thread *own = thread_if_known();
  now->place = (LocatedEvent){.culprit = thread ? NULL : forward_stand_in(own), .worker = thread && thread != own};
  const Call *call;
  now->variant = event_locate(thread ?: own, &now->place, &now->room, &call);
  keep_node_name(now);
  if (call) keep_arguments(now, call);
  return now;
}

void whereabouts_log(const Whereabouts *then, const Schema *schema, void *event) {
  LocatedEvent *located = event;
  const Site *culprit = located->culprit ?: then->place.culprit;
  memcpy(located, &then->place, offsetof(LocatedEvent, worker) + sizeof located->worker);
  located->culprit = culprit;
  event_log_located(schema, event, then->variant);
}
