/* A mapped storage has no redzone, but the rest of its last page usually holds zeros that nobody uses. If a call
 * changes them, that is no proof, since they may be someone else's: it is a reason to replay the call. */
#include <sys/uio.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/process.h"
#include "call/foreign.h"
#include "call/sampling.h"
#include "detect/detector.h"
#include "pipeline/inspection.h"

#define MARGIN_BYTES 64
#define HEADER_BYTES 128 /* A .npy file's. torch's shared files have a shorter one, or none. */

/* A bit for each operand whose margin was zero before the call. */
CALL_STATE(uint64_t, zero_margins_of)

typedef enum { MARGIN_NONE, MARGIN_ZERO, MARGIN_WRITTEN } Margin;

static Margin margin_of(const Operand *operand) {
  static const char zeros[MARGIN_BYTES];
  const View *view = &operand->view;
  if (operand->block.block || operand_is_broken(operand) || view->base - page_start(view->base) > HEADER_BYTES)
    return MARGIN_NONE;
  char copy[MARGIN_BYTES], *end = view->base + view->storage_bytes;
  size_t bytes = MIN(sizeof copy, -(uintptr_t)end & (page_size - 1));
  /* The kernel does the reading, because the mapping may be gone or its file cut short. */
  if (!bytes || process_vm_readv(getpid(), &(struct iovec){copy, bytes}, 1, &(struct iovec){end, bytes}, 1, 0) < 0)
    return MARGIN_NONE;
  return memcmp(copy, zeros, bytes) ? MARGIN_WRITTEN : MARGIN_ZERO;
}

static void before_foreign(Thread *thread UNUSED, Call *call) {
  *zero_margins_of(call) = 0;
  if (is_sandboxed || foreign_of(call)->inspected) return;
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (margin_of(operand) == MARGIN_ZERO) *zero_margins_of(call) |= input_bit(call, operand);
}

static bool has_written_margin(const Call *call) {
  FOR_OPERANDS (operand, &call->inputs)
    if (*zero_margins_of(call) & input_bit(call, operand) && margin_of(operand) == MARGIN_WRITTEN) return true;
  return false;
}

static void after_foreign(Thread *thread, Call *call) {
  const ForeignCall *foreign = foreign_of(call);
  if (!has_written_margin(call)) return;
  /* An operator's arguments are gone by now, so its next call has to do. */
  if (foreign->route == ROUTE_OPERATOR || foreign->raised)
    sampling_request(foreign->key);
  else
    inspect_call(thread, call);
}

DETECTOR(.order = ORDER_LAST, .before_foreign = before_foreign, .after_foreign = after_foreign);
