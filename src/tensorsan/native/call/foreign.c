#include "call/foreign.h"

#define ROUTINE_COMPARED_BYTES (256 * KIB)

const RouteFacts routes[COUNT(Route_names)] = {
    [ROUTE_CTYPES] = {.passes_only_addresses = true},
    [ROUTE_CFFI] = {.passes_only_addresses = true},
    [ROUTE_INTERPRETER] = {.runs_python = true},
};

CALL_STATE(ForeignCall, state_of)

ForeignCall *foreign_of(const Call *call) { return state_of(call); }

ForeignCall *foreign_open(Call *call, Route route) {
  ForeignCall *foreign = state_of(call);
  memset(foreign, 0, offsetof(ForeignCall, numbers.items));
  foreign->route = route;
  call->interpreted = routes[route].runs_python;
  return foreign;
}

Span foreign_compared_span(const Call *call, const Operand *operand) {
  Span span = view_span(&operand->view);
  if (!state_of(call)->inspected) span.end = MIN(span.end, span.start + ROUTINE_COMPARED_BYTES);
  return span;
}

void foreign_note_callback(Thread *thread, Frame frame) {
  Call *top = call_top(thread);
  if (top && top->kind == CALL_FOREIGN && !top->interpreted && top->frame != frame) state_of(top)->disturbed = true;
}
