#include "detect/lost_write.h"

#include "base/process.h"
#include "call/escapes.h"
#include "call/foreign.h"
#include "call/operators.h"
#include "detect/detector.h"
#include "log/verdict.h"

typedef enum { COPY_NONE, COPY_UNREAD, COPY_WRITTEN } CopyStatus;

typedef struct {
  CopyStatus status;
  bool seems_a_view; /* It is not a conversion or a gather, which everyone knows to copy. */
  BlockRef source;
  const Site *maker, *caller, *writer; /* The innermost frames, whoever's they are. */
  Place written;                       /* The user's line. */
  uint64_t written_at, written_in;     /* In ticks, and the call's serial number. */
  uint64_t last_read;                  /* In ticks. Every block has this, since any may be a copy's source. */
} Copy;

/* On a device, only a thread's newest copy is followed, and only while it is a temporary. */
typedef struct {
  Copy copy;
  Span data;
  int device;
  Allocation allocation;
} DeviceCopy;

BLOCK_STATE(Copy, copy_in)
THREAD_STATE(DeviceCopy, device_copy_of)
CALL_STATE(bool, is_given_copy)

/* The writes whose copies have been read at least once. Such a line is known to want its copy as a value. */
static const Site *_Atomic useful_writes[1024];

static bool is_copy(const Block *block) { return block && copy_in(block)->status; }

static void note_made(Copy *copy, const Call *call, BlockRef source, bool seems_a_view) {
  copy->seems_a_view = seems_a_view;
  copy->source = source;
  copy->maker = site_at(call->frame);
  copy->caller = site_at(frame_caller(call->frame));
  copy->status = copy->maker ? COPY_UNREAD : COPY_NONE;
}

static void note_written(Copy *copy, Thread *thread, Call *call) {
  copy->status = COPY_WRITTEN;
  copy->writer = site_at(call->frame);
  copy->written = (Place){call_site(call), call_outermost(thread, call->frame)->name};
  copy->written_at = tick();
  copy->written_in = call->serial;
}

/* A copy that has been read is followed no further. */
static void note_read(Copy *copy) {
  if (copy->status == COPY_WRITTEN) *SLOT(useful_writes, copy->writer) = copy->writer;
  copy->status = COPY_NONE;
}

/* ---- judging a copy that was written and never read ---- */

static void report(const Copy *copy, AllocationRecord block, const Site *freed, bool is_temporary) {
  if (options.light) return; /* Another thread has just ended the full checks, so a read may have gone unseen. */
  REPORT(LostWriteEvent, .culprit = copy->written.site, .block = block, .named = !is_temporary,
         .writer = copy->written.call, .direct = copy->writer == copy->written.site, .freed = freed);
}

/* `y = x[i].mul_(2)` treats the copy as a value, on purpose. Writing to it in a later line treats it as a view. */
static bool is_taken_for_a_view(const Block *block) {
  const Copy *copy = copy_in(block);
  bool is_wanted_as_value = copy->writer == copy->written.site && *SLOT(useful_writes, copy->writer) == copy->writer;
  if (!copy->seems_a_view || is_wanted_as_value) return false;
  /* NumPy reads unseen, so a copy that it shares is judged only if it dies at once. */
  return !block->reach.shared_with_numpy && copy->maker->owner == OWNER_USER &&
         !site_same_line(copy->maker, copy->writer);
}

/* A write is lost only if it was meant for the source. So the source must be alive, or have been read since. */
static bool is_source_wanted(const Copy *copy) {
  const Block *source = copy->source.block;
  if (!source || block_if_live(copy->source)) return true;
  return source->allocation.id == copy->source.id && copy_in(source)->last_read > copy->written_at;
}

/* Made, written and dropped in one statement, with no call in between that could have had a use for it. */
static bool is_temporary(const Thread *thread, const Copy *copy, const Site *here) {
  /* One instruction did both, so it ran TorchScript, whose variables and results are not seen. A traced site has no
   * instruction, and stands for a whole line. */
  if (copy->maker == copy->writer && copy->maker->instruction > 0) return false;
  bool is_torchs_helper =
      copy->writer && copy->writer->owner == OWNER_RUNTIME && site_same_line(here, copy->written.site);
  return site_same_line(here, copy->maker) && thread->last_ended <= copy->written_in &&
         (site_same_line(here, copy->writer) || (is_torchs_helper && copy->seems_a_view));
}

static void on_free(Thread *thread, const Call *call UNUSED, Block *block) {
  const Copy *copy = copy_in(block);
  const Site *here = copy->status == COPY_WRITTEN && thread ? site_at(frame_current()) : NULL;
  if (!here || !is_source_wanted(copy)) return;
  /* A copy that was returned or stored and then ignored is an unused result, and no mistake. */
  bool stayed_local = here->code == copy->maker->code || here == copy->caller;
  if (is_temporary(thread, copy, here))
    report(copy, block_record(block), site_current(), true);
  else if (stayed_local && is_taken_for_a_view(block))
    report(copy, block_record(block), site_current(), false);
}

static void on_device_free(const void *storage) {
  Thread *thread = thread_if_known();
  DeviceCopy *newest = thread ? device_copy_of(thread) : NULL;
  if (!newest || newest->data.start != storage) return;
  if (newest->copy.status == COPY_WRITTEN && is_temporary(thread, &newest->copy, site_at(frame_current())))
    report(&newest->copy, allocation_record(&newest->allocation, storage, span_bytes(newest->data), newest->device),
           site_current(), true);
  newest->copy.status = COPY_NONE;
}

static void at_exit(BlockRef ref) {
  const Copy *copy = copy_in(ref.block);
  if (copy->status != COPY_WRITTEN) return;
  const Block *source = block_if_live(copy->source);
  bool is_global = !strcmp(copy->maker->function, "<module>");
  if (is_global && is_taken_for_a_view(ref.block) && source && copy_in(source)->last_read > copy->written_at)
    report(copy, block_record(ref.block), NULL, false);
}

/* ---- torch's operators ---- */

/* In `copy.add_(copy)`, the second operand does not read what the call writes through the first. */
static bool is_written_through_earlier_operand(const Call *call, const Operand *operand) {
  for (const Operand *earlier = call->inputs.items; earlier < operand; earlier++)
    if (earlier->block.block == operand->block.block && use_writes(earlier->use)) return true;
  return false;
}

static void before_operator(Thread *thread, Call *call, Values inputs UNUSED) {
  FOR_OPERANDS (operand, &call->inputs) {
    if (operand->use == USE_METADATA || operand->condition != OPERAND_SOUND) continue;
    Block *block = operand->block.block;
    if (!operand_is_on_host(operand)) {
      DeviceCopy *newest = device_copy_of(thread);
      if (use_writes(operand->use) && newest->copy.status && newest->data.start == operand->view.base)
        note_written(&newest->copy, thread, call);
    } else if (block && use_writes(operand->use)) {
      if (is_copy(block)) note_written(copy_in(block), thread, call);
    } else if (block) {
      copy_in(block)->last_read = thread->active_at;
      if (is_copy(block) && !is_written_through_earlier_operand(call, operand)) note_read(copy_in(block));
    }
  }
}

static bool may_copy_for_python(Thread *thread, Call *call) {
  return call->op->flags & OPERATOR_MAY_COPY && call->inputs.count && !call_parent(thread, call);
}

static void on_new_result(Thread *thread, Call *call, const Operand *result) {
  if (!may_copy_for_python(thread, call)) return;
  note_made(copy_in(result->block.block), call, call->inputs.items[0].block, call->op->flags & OPERATOR_SEEMS_A_VIEW);
}

static void after_operator(Thread *thread, Call *call, Values outputs) {
  const Operand *source = call->inputs.items;
  if (!may_copy_for_python(thread, call) || operand_is_on_host(source) || source->position) return;
  FOR_OPERANDS (result, operator_outputs(call, outputs)) {
    const View *view = &result->view;
    if (operand_is_on_host(result) || result->condition != OPERAND_SOUND || view->base == source->view.base) continue;
    DeviceCopy *newest = device_copy_of(thread);
    *newest = (DeviceCopy){.data = view_storage(view), .device = result->device, .allocation.made = call_place(call)};
    allocation_describe(&newest->allocation, view->storage_bytes, view);
    note_made(&newest->copy, call, (BlockRef){0}, false);
  }
}

/* ---- foreign code and NumPy, which do not say what they write ---- */

static void before_foreign(Thread *thread UNUSED, Call *call) {
  *is_given_copy(call) = false;
  FOR_OPERANDS (operand, &call->inputs) {
    if (operand->block.block) copy_in(operand->block.block)->last_read = tick();
    *is_given_copy(call) |= is_copy(operand->block.block);
  }
  if (!*is_given_copy(call)) return;
  FOR_OPERANDS (operand, &call->inputs) foreign_take_digest(call, operand);
}

/* A kernel that delivers a result in another way may well use a copy as scratch space. */
static bool has_other_result(const Call *call) {
  const ForeignCall *foreign = foreign_of(call);
  bool is_dropped = foreign->route != ROUTE_OPERATOR && !foreign->raised && site_discards_result();
  if (!foreign->returned_nothing && !is_dropped) return true;
  FOR_OPERANDS (operand, &call->inputs)
    if (!is_copy(operand->block.block) && foreign_has_changed(call, operand)) return true;
  return false;
}

static void after_foreign(Thread *thread, Call *call) {
  /* The callee may have read a copy whose address it got earlier. */
  for (int i = 0; i < RECENT_ESCAPES; i++) {
    Block *block = block_if_live(escape_recent(thread, i));
    Copy *copy = block ? copy_in(block) : NULL;
    if (copy && copy->status == COPY_WRITTEN && copy->written_in != call->serial) note_read(copy);
  }
  if (!*is_given_copy(call)) return;
  bool is_scratch = has_other_result(call);
  FOR_OPERANDS (operand, &call->inputs) {
    Block *block = block_if_live(operand->block);
    if (!is_copy(block)) continue;
    if (!is_scratch && foreign_has_changed(call, operand))
      note_written(copy_in(block), thread, call);
    else
      note_read(copy_in(block));
  }
}

void lost_write_note_array_write(Thread *thread, Block *block, const char *function) {
  Call *call = is_copy(block) ? call_push(thread, CALL_QUIET, block, function, frame_current()) : NULL;
  if (!call) return;
  note_written(copy_in(block), thread, call);
  call_pop(thread);
}

void lost_write_note_generated_copy(Block *block, const Site *maker) {
  if (maker) *copy_in(block) = (Copy){.status = COPY_UNREAD, .maker = maker};
}

static void on_escape(Thread *thread UNUSED, Block *block, const View *view UNUSED, Escape how UNUSED) {
  if (copy_in(block)->status == COPY_WRITTEN) note_read(copy_in(block));
}

static void on_read(Thread *thread UNUSED, Block *block, const View *view UNUSED, Reader reader) {
  note_read(copy_in(block));
  if (reader == READ_BY_PYTHON) copy_in(block)->last_read = tick();
}

DETECTOR(.order = ORDER_WARNINGS + 2, .needs_any = HAS_DATA | HAS_DEVICE, .before_operator = before_operator,
         .after_operator = after_operator, .on_new_result = on_new_result, .before_foreign = before_foreign,
         .after_foreign = after_foreign, .on_escape = on_escape, .on_read = on_read, .on_free = on_free,
         .on_device_free = on_device_free, .at_exit = at_exit);
