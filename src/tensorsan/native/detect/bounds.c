/* out-of-bounds-write and out-of-bounds-read that reach no guard: changed redzones, and views that run past a block. */
#include "base/pages.h"
#include "base/process.h"
#include "call/escapes.h"
#include "call/operators.h"
#include "detect/detector.h"
#include "detect/stores.h"
#include "log/verdict.h"

#define GIVEN_BLOCKS 64

typedef enum { DAMAGE_IN_THIS_CALL, DAMAGE_EARLIER } DamageTime;

/* Some blocks that the thread has given to foreign code, which may have kept their addresses. */
typedef struct {
  BlockRef blocks[GIVEN_BLOCKS];
} Given;

THREAD_STATE(Given, given_by)

static void report_damage(const Block *block, Span damage, DamageTime when) {
  /* If the damage is older than this call, the best lead is the line where the address escaped. */
  const Allocation *allocation = &block->allocation;
  const Site *lead = allocation->escaped.site ? allocation->escaped.site : allocation->made.site;
  bool is_late = when == DAMAGE_EARLIER;
  Store store = is_late ? (Store){0} : store_find_in_redzone(block, damage.start);
  REPORT(RedzoneDamageEvent, .culprit = is_late ? lead : NULL, .native = STORE_FRAMES(store),
         .block = block_record(block), .address = damage.start, .bytes = (int64_t)span_bytes(damage), .late = is_late);
}

static void check(Block *block, size_t reach, DamageTime when) {
  if (!block || is_sandboxed) return;
  Span damage = arena_take_damage(block, reach);
  if (damage.start) report_damage(block, damage, when);
}

/* For a block that the calling thread does not hold, so that another may be freeing it. */
static void check_if_live(BlockRef ref, size_t reach, DamageTime when) {
  if (is_sandboxed || !block_if_live(ref)) return;
  Block copy;
  Span damage = arena_take_damage_if_live(ref, reach, &copy);
  /* An overrun that went on into the guard has been reported there. */
  if (damage.start && !(when == DAMAGE_IN_THIS_CALL && verdict_has_resumed_write(ref.block)))
    report_damage(&copy, damage, when);
}

static bool touches_every_element(const Call *call, Use use) {
  if (use == USE_MOVE) return call->op->flags & OPERATOR_CONVERTS;
  return use == USE_READ || use == USE_OVERWRITE || use == USE_UPDATE;
}

static void report_overreach(const Operand *operand) {
  const Block *block = operand->block.block;
  /* If it runs into the guard, the fault to come has more to tell. */
  if (view_span(&operand->view).end > block->body.end && block->guard != GUARD_NONE) return;
  REPORT(OverreachEvent, .block = block_record(block), .view = &operand->view, .write = use_writes(operand->use));
}

static void before_operator(Thread *thread UNUSED, Call *call, Values inputs UNUSED) {
  FOR_OPERANDS (operand, &call->inputs)
    if (operand->condition == OPERAND_OVERREACHES && touches_every_element(call, operand->use))
      report_overreach(operand);
}

static void after_operator(Thread *thread UNUSED, Call *call, Values outputs UNUSED) {
  FOR_OPERANDS (operand, &call->inputs)
    if (operand->may_write) check(block_if_live(operand->block), REDZONE_NEAR, DAMAGE_IN_THIS_CALL);
}

static void on_new_result(Thread *thread UNUSED, Call *call UNUSED, const Operand *result) {
  check(result->block.block, REDZONE_NEAR, DAMAGE_IN_THIS_CALL);
}

static void before_replays(Thread *thread, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (!operand->block.block) continue;
    check_if_live(operand->block, REDZONE_ALL, DAMAGE_EARLIER);
    *SLOT(given_by(thread)->blocks, operand->block.block) = operand->block;
  }
}

/* Whatever another thread is using is that thread's to check. */
static void check_if_exclusive(const Thread *thread, BlockRef ref) {
  if (block_if_live(ref) && !threads_busy(thread)) check_if_live(ref, REDZONE_NEAR, DAMAGE_IN_THIS_CALL);
}

static void after_foreign(Thread *thread, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) check_if_live(operand->block, REDZONE_ALL, DAMAGE_IN_THIS_CALL);
  FOR_OPERANDS (result, &call->outputs)
    if (result->form != FORM_ADDRESS) check(block_if_live(result->block), REDZONE_ALL, DAMAGE_IN_THIS_CALL);
  /* The callee may have kept an address from an earlier call. */
  for (int i = 0; i < RECENT_ESCAPES; i++) check_if_exclusive(thread, escape_recent(thread, i));
  if (operands_have_host(&call->inputs)) return;
  for (int i = 0; i < GIVEN_BLOCKS; i++) check_if_exclusive(thread, given_by(thread)->blocks[i]);
}

static void after_generated(Thread *thread UNUSED, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) check_if_live(operand->block, REDZONE_NEAR, DAMAGE_IN_THIS_CALL);
}

static void before_generated(Thread *thread UNUSED, Call *call) {
  FOR_OPERANDS (operand, &call->inputs) check_if_live(operand->block, REDZONE_NEAR, DAMAGE_EARLIER);
}

static void on_free(Thread *thread UNUSED, const Call *call, Block *block) {
  bool was_within_reach = block->allocation.escape || block->reach.from_numpy;
  bool is_temporary = call && block->allocation.made_in == call->serial;
  check(block, was_within_reach ? REDZONE_ALL : REDZONE_NEAR, is_temporary ? DAMAGE_IN_THIS_CALL : DAMAGE_EARLIER);
}

static void at_exit(BlockRef block) { check_if_live(block, REDZONE_ALL, DAMAGE_EARLIER); }

DETECTOR(.order = ORDER_ERRORS, .in_light_mode = true, .needs_any = HAS_WRITE | HAS_BROKEN,
         .before_operator = before_operator, .after_operator = after_operator, .on_new_result = on_new_result,
         .before_replays = before_replays, .after_foreign = after_foreign, .before_generated = before_generated,
         .after_generated = after_generated, .on_free = on_free, .at_exit = at_exit);
