/* A lookup whose address comes from data can stray into a redzone at any call, and leaves no damage. But it often
 * copies what it has read. That is no proof, since data can hold the same bytes: it is a reason to replay the next
 * call. */
#include "base/process.h"
#include "call/foreign.h"
#include "call/sampling.h"
#include "detect/detector.h"
#include "memory/arena.h"

#define SEARCHED_BYTES (16 * KIB)

static bool is_lookup(const Call *call) {
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (operand->view.dtype->is_index) return true;
  return false;
}

static bool holds_redzone_bytes(const Operands *operands) {
  FOR_HOST_OPERANDS (operand, operands) {
    if (operand_is_read_only(operand) || !operand_is_readable(operand) || !block_if_live(operand->block)) continue;
    Span span = view_span(&operand->view);
    if (span_bytes(span) <= SEARCHED_BYTES && arena_has_redzone_word(span)) return true;
  }
  return false;
}

static void after_foreign(Thread *thread UNUSED, Call *call) {
  if (is_sandboxed || foreign_of(call)->inspected || !is_lookup(call)) return;
  if (holds_redzone_bytes(&call->inputs) || holds_redzone_bytes(&call->outputs))
    sampling_suspect(foreign_of(call)->key);
}

DETECTOR(.order = ORDER_LAST, .after_foreign = after_foreign);
