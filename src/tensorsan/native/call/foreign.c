#include "call/foreign.h"

#include "base/process.h"
#include "call/operands.h"

#define ROUTINE_COMPARED_BYTES (256 * KIB)

CALL_STATE(ForeignCall, state_of)

ForeignCall *foreign_of(const Call *call) { return state_of(call); }

ForeignCall *foreign_open(Call *call, Route route) {
  ForeignCall *foreign = state_of(call);
  memset(foreign, 0, offsetof(ForeignCall, numbers.items));
  foreign->route = route;
  foreign->is_light = options.light;
  call->interpreted = Route_runs_python[route];
  return foreign;
}

static Span compared_span(const Call *call, const Operand *input) {
  Span span = view_span(&input->view);
  if (!state_of(call)->inspected) span.end = MIN(span.end, span.start + ROUTINE_COMPARED_BYTES);
  return span;
}

bool foreign_take_digest(const Call *call, Operand *input) {
  if (!operand_is_readable(input)) return true;
  Span compared = compared_span(call, input);
  if (!input->has_digest) input->digest = view_hash(&input->view, compared);
  input->has_digest = true;
  return compared.end == view_span(&input->view).end;
}

bool foreign_has_changed(const Call *call, const Operand *input) {
  return input->has_digest && operand_is_readable(input) &&
         view_hash(&input->view, compared_span(call, input)) != input->digest;
}

void foreign_note_callback(Thread *thread, Frame frame) {
  Call *top = call_top(thread);
  if (top && top->kind == CALL_FOREIGN && !top->interpreted && top->frame != frame) state_of(top)->disturbed = true;
}
