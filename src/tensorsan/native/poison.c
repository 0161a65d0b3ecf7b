#include "poison.h"

#include "events.h"
#include "flags.h"
#include "pattern.h"
#include "shadow.h"
#include "untouched.h"

#define LAZY_BYTES (256 * KIB)
/* Native code that is handed more than this may well use only a little of it. */
#define HANDED_BYTES (16 * MIB)
#define FIRST_SCANS 32
/* Fewer bytes than this could be data that matches by chance, and data must never be changed. */
#define SURE_BYTES 8

static const char LARGE[] = "some unwritten parts of large tensors";

/* Held while pages are filled late. Each call that is given a lazy block takes it before it starts. */
static Lock fill_lock;

static bool numpy_sees(const Block *block) { return block->life.from_numpy || block->life.shared_with_numpy; }

static void set_mark(Block *block, const DType *dtype, Mark mark) {
  Life *life = &block->life;
  if (life->poisoned_as != dtype) life->poison.scans = life->poison.is_lazy = life->poison.was_handed = 0;
  life->poison.mark = mark;
  life->poison.witness = 0;
  life->poisoned_as = dtype;
}

void poison_mark(Block *block, const DType *dtype, const Site *origin) { set_mark(block, dtype, (Mark){origin, NULL}); }

void poison_pass_on(Block *block, const View *view, const DType *dtype, Mark mark) {
  const DType *own = block->life.poisoned_as;
  bool is_alike = own && pattern_is_shared(own, dtype);
  /* What was computed matters more than what was only left unwritten. */
  if (is_alike && !mark.cause && block->life.poison.mark.cause) mark = block->life.poison.mark;
  set_mark(block, is_alike ? own : dtype, mark);
  if (numpy_sees(block)) poison_quieten(block, view);
}

typedef struct {
  Block *block;
  const DType *dtype;
  const View *view;
  bool needs_whole_page;
} Filling;

static void fill_span(Span span, void *context) {
  const Filling *filling = context;
  pattern_fill_as(span, filling->dtype, numpy_sees(filling->block));
  filling->block->life.poison.witness = 0;
}

void poison_fill(Block *block, size_t offset, const DType *dtype, const Site *origin, bool is_wanted) {
  if (offset >= block->size) return;
  Span span = {block->data + offset, block->data + block->size};
  Filling filling = {.block = block, .dtype = dtype};
  poison_mark(block, dtype, origin);
  if (span_bytes(span) <= (is_wanted ? HANDED_BYTES : LAZY_BYTES)) return fill_span(span, &filling);
  /* The pages at the ends hold canaries or old contents, and lazy filling needs whole ones. */
  Span inner = {page_start(span.start + page_size - 1), page_start(span.end)};
  fill_span((Span){span.start, inner.start}, &filling);
  fill_span((Span){inner.end, span.end}, &filling);
  bool is_all;
  if (!untouched_visit_others(inner, fill_span, &filling, &is_all))
    event_unchecked(LARGE, "/proc/self/pagemap cannot be read");
  block->life.poison.is_lazy = !is_all;
}

bool poison_scan_is_due(Block *block) {
  uint16_t *scans = &block->life.poison.scans;
  if (++*scans == FIRST_SCANS + 64) *scans = FIRST_SCANS;
  return *scans <= FIRST_SCANS;
}

static bool stop_at_once(char *first, size_t count, size_t step, void *context) {
  (void)first, (void)count, (void)step, (void)context;
  return true;
}

static bool is_page_used(Span page, void *context) {
  const Filling *filling = context;
  if (filling->needs_whole_page) return span_bytes(page) == page_size;
  return view_visit(filling->view, page, stop_at_once, NULL);
}

static void fill_late(Block *block, const View *view, PoisonNeed need, bool is_private) {
  Filling filling = {block, block->life.poisoned_as, view, !is_private};
  if (!filling.dtype) return;
  Span span = view_span(view), around = is_private ? block_span(block) : span;
  if (need == POISON_TO_WRITE && view_is_solid(view)) { /* The pages between these two will be written whole. */
    untouched_fill((Span){span.start, span.start + 1}, around, is_page_used, fill_span, &filling);
    span.start = span.end - 1;
  }
  bool is_known = untouched_fill(span, around, is_page_used, fill_span, &filling);
  if (is_known && span_bytes(span) == block->size && view_is_solid(view)) block->life.poison.is_lazy = false;
}

/* Whether someone whom we do not see may be writing to the block now. */
static bool may_be_written(Thread *thread, const Block *block) {
  return block->life.contested || threads_busy(thread) || (numpy_sees(block) && threads_have_others());
}

void poison_prepare(Thread *thread, Block *block, const View *view, PoisonNeed need) {
  Life *life = &block->life;
  if (!life->poisoned_as || !life->poison.is_lazy || !view_numel(view)) return;
  size_t bytes = (size_t)view_numel(view) * view->dtype->itemsize;
  bool is_first_handed = need == POISON_TO_HAND_OVER && !life->poison.was_handed;
  bool is_private = !life->shared_with_numpy && (!life->exposed_by || is_first_handed);
  bool is_cheap = bytes >= LAZY_BYTES && view_is_solid(view) && need == POISON_TO_READ;
  life->poison.was_handed |= need == POISON_TO_HAND_OVER;
  lock(&fill_lock);
  if (need == POISON_TO_WAIT || (need == POISON_TO_HAND_OVER && (!is_first_handed || bytes > HANDED_BYTES))) {
    /* Whole pages that the call leaves out are found when they are read. */
  } else if (may_be_written(thread, block) || (!is_private && !view_is_solid(view))) {
    if (need == POISON_TO_READ) event_unchecked(LARGE, "other code may be writing to them, so they were not marked");
  } else if (is_cheap || poison_scan_is_due(block)) {
    if (is_private || need != POISON_TO_WRITE) fill_late(block, view, need, is_private);
  } else {
    event_unchecked(LARGE, "after a tensor's first 32 uses, only one small use in 64 looks for untouched pages");
  }
  unlock(&fill_lock);
}

void poison_after_fork(void) {
  unlock(&fill_lock);
  shadow_after_fork();
}

/* Searching a page that nothing has touched would map it. */
static void visit_touched(const Block *block, Span span, SpanVisitor visit, void *context) {
  bool is_all;
  if (block->life.poison.is_lazy && span_bytes(span) > LAZY_BYTES)
    untouched_visit_others(span, visit, context, &is_all);
  else
    visit(span, context);
}

static void quieten_span(Span span, void *context) {
  const DType *dtype = context;
  View part = view_of_elements(span.start, span_bytes(span), dtype);
  /* Other NaNs give away packed bytes, some of which match by chance and must not change. */
  NanSorts sorts = nans_in(&part);
  if (sorts & NAN_UNTOUCHED && !(sorts & NAN_OTHER)) nans_replace(&part, NAN_UNTOUCHED, NAN_COMPUTED);
}

void poison_quieten(Block *block, const View *view) {
  if (poison_is_nan(block, view)) visit_touched(block, view_span(view), quieten_span, (void *)view->dtype);
}

static void wipe_span(Span span, void *context) {
  (void)context;
  memset(span.start, 0, span_bytes(span));
}

void poison_release(Block *block) {
  shadow_drop(block);
  if (block->life.poisoned_as && dtype_has_nans(block->life.poisoned_as))
    visit_touched(block, (Span){block->data + block->life.poison.witness, block->data + block->size}, wipe_span, NULL);
}

bool poison_remains(Block *block) {
  Life *life = &block->life;
  const DType *dtype = life->poisoned_as;
  if (!dtype) return false;
  if (life->poison.is_lazy) {
    bool is_all = false;
    if (poison_scan_is_due(block)) untouched_visit_others(block_span(block), NULL, NULL, &is_all);
    if (!is_all) return true;
    life->poison.is_lazy = false;
  }
  View whole = view_of_elements(block->data, block->size, dtype);
  char *found =
      pattern_find(&whole, (Span){block->data + life->poison.witness, block->data + block->size}, dtype, PATTERN_ANY);
  if (found) life->poison.witness = (size_t)(found - block->data);
  if (!found) life->poisoned_as = NULL;
  return found;
}

bool poison_is_nan(const Block *block, const View *view) {
  const DType *dtype = block->life.poisoned_as;
  return dtype && dtype_has_nans(dtype) && pattern_is_shared(dtype, view->dtype);
}

bool poison_is_in(const Block *block, const View *view) {
  const DType *dtype = block->life.poisoned_as;
  return dtype && pattern_find(view, view_span(view), dtype, PATTERN_ANY);
}

bool poison_defuse(Thread *thread, Block *block, const View *view) {
  const DType *dtype = block->life.poisoned_as;
  if (!dtype || may_be_written(thread, block)) return false;
  size_t count = pattern_count(view, dtype, NULL);
  bool is_nan = poison_is_nan(block, view);
  if (!count || (count * view->dtype->itemsize < SURE_BYTES && !is_nan && !dtype_is_bool(view->dtype))) return false;
  /* Fresh memory mostly holds zeros, which are safe as indices. One half is safe as a probability too. */
  uint64_t value[2] = {!is_nan                            ? 0
                       : dtype->float_size == 8           ? 0x3FE0000000000000
                       : dtype->float_size == 4           ? 0x3F000000
                       : !strcmp(dtype->name, "bfloat16") ? 0x3F00
                                                          : 0x3800};
  pattern_count(view, dtype, value);
  return true;
}

Bad poison_examine(Block *block, const View *view, bool with_pattern) {
  const DType *dtype = block->life.poisoned_as;
  Bad bad = {.has_pattern = with_pattern && dtype && pattern_find(view, view_span(view), dtype, PATTERN_ANY)};
  if (!bad.has_pattern && !block->life.shadow) return bad;
  if (bad.has_pattern) bad.mark = block->life.poison.mark;
  bad.flags = flags_new(view);
  size_t count = 0;
  if (bad.flags.data) {
    if (bad.has_pattern) pattern_flag(view, dtype, &bad.flags);
    if (block->life.shadow) shadow_read(block, view, &bad.flags, &bad.mark);
    count = flags_count(&bad.flags);
  } else if (bad.has_pattern) {
    count = GREATER(pattern_count(view, dtype, NULL), 1);
  }
  bad.extent = !count ? EXTENT_NONE : (int64_t)count < view_numel(view) ? EXTENT_PART : EXTENT_ALL;
  if (bad.extent != EXTENT_PART) flags_free(&bad.flags);
  if (bad.extent == EXTENT_ALL) bad.flags = flags_uniform(true);
  return bad;
}

size_t poison_count(Block *block, const View *view) {
  poison_prepare(thread_current(), block, view, POISON_TO_READ);
  const DType *dtype = block->life.poisoned_as;
  Bad bad = poison_examine(block, view, true);
  size_t count = bad.extent == EXTENT_ALL ? (size_t)view_numel(view)
                 : bad.flags.data         ? flags_count(&bad.flags)
                 : bad.extent && dtype    ? pattern_count(view, dtype, NULL)
                                          : 0;
  flags_free(&bad.flags);
  return count;
}
