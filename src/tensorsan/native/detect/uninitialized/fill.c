#include "detect/uninitialized/fill.h"

#include "base/flags.h"
#include "base/nans.h"
#include "base/pages.h"
#include "base/pattern.h"
#include "detect/uninitialized/shadow.h"
#include "log/budget.h"
#include "os/untouched.h"

#define LAZY_BYTES (256 * KIB)
/* Native code that is given more than this may well use only a little of it. */
#define GIVEN_BYTES (16 * MIB)
/* Fewer bytes than this could be data that matches by chance, and data must never be changed. */
#define SURE_BYTES 8

static const char LARGE[] = "some unwritten parts of large tensors";

/* Held while pages are filled late. Each call that is given a lazy block takes it before it starts. */
static Lock fill_lock;

static void set_mark(Block *block, const DType *dtype, Mark mark) {
  Uninit *uninit = uninit_of(block);
  if (uninit->dtype != dtype) uninit->scans = uninit->is_lazy = uninit->was_given = 0;
  uninit->mark = mark;
  uninit->first_offset = 0;
  uninit->has_copies = true;
  uninit->dtype = dtype;
}

void uninit_mark(Block *block, const DType *dtype, const Site *origin) { set_mark(block, dtype, (Mark){origin, NULL}); }

void uninit_pass_on(Block *block, const View *view, const DType *dtype, Mark mark) {
  const DType *own = uninit_of(block)->dtype;
  bool is_alike = own && pattern_is_shared(own, dtype);
  /* What was computed matters more than what was only left uninitialized. */
  if (is_alike && !mark.cause && uninit_of(block)->mark.cause) mark = uninit_of(block)->mark;
  set_mark(block, is_alike ? own : dtype, mark);
  if (block_is_seen_by_numpy(block)) uninit_quieten(block, view);
}

typedef struct {
  Block *block;
  const DType *dtype;
  const View *view;
  bool needs_whole_page;
} Filling;

static void fill_span(Span span, void *context) {
  const Filling *filling = context;
  pattern_fill_as(span, filling->dtype, block_is_seen_by_numpy(filling->block));
  uninit_of(filling->block)->first_offset = 0;
}

void uninit_fill(Block *block, size_t offset, const DType *dtype, const Site *origin, bool is_wanted) {
  if (offset >= block->size) return;
  Span span = {block->data + offset, block->data + block->size};
  Filling filling = {.block = block, .dtype = dtype};
  uninit_mark(block, dtype, origin);
  uninit_of(block)->has_copies = offset > 0; /* Of the old contents. */
  if (span_bytes(span) <= (is_wanted ? GIVEN_BYTES : LAZY_BYTES)) return fill_span(span, &filling);
  /* The pages at the ends hold redzones or old contents, and lazy filling needs whole ones. */
  Span inner = {page_start(span.start + page_size - 1), page_start(span.end)};
  fill_span((Span){span.start, inner.start}, &filling);
  fill_span((Span){inner.end, span.end}, &filling);
  bool is_all;
  if (!untouched_visit_others(inner, fill_span, &filling, &is_all))
    unchecked(LARGE, "/proc/self/pagemap cannot be read");
  uninit_of(block)->is_lazy = !is_all;
}

bool uninit_scan_is_due(Block *block) {
  static const Budget scans = {.first = 32, .then_every = 64};
  return budget_allows(&scans, ++uninit_of(block)->scans);
}

static bool stop_at_once(char *first UNUSED, size_t count UNUSED, size_t step UNUSED, void *context UNUSED) {
  return true;
}

static bool is_page_used(Span page, void *context) {
  const Filling *filling = context;
  if (filling->needs_whole_page) return span_bytes(page) == page_size;
  return view_visit(filling->view, page, stop_at_once, NULL);
}

static void fill_late(Block *block, const View *view, FillNeed need, bool is_private) {
  Filling filling = {block, uninit_of(block)->dtype, view, !is_private};
  if (!filling.dtype) return;
  Span span = view_span(view), around = is_private ? block_span(block) : span;
  if (need == FILL_TO_WRITE && view_is_solid(view)) { /* The pages between these two will be written whole. */
    untouched_fill((Span){span.start, span.start + 1}, around, is_page_used, fill_span, &filling);
    span.start = span.end - 1;
  }
  bool is_known = untouched_fill(span, around, is_page_used, fill_span, &filling);
  if (is_known && span_bytes(span) == block->size && view_is_solid(view)) uninit_of(block)->is_lazy = false;
}

/* Whether someone whom we do not see may be writing to the block now. */
static bool may_be_written(Thread *thread, const Block *block) {
  return block->reach.has_unseen_writers || threads_busy(thread) ||
         (block_is_seen_by_numpy(block) && python_has_other_threads());
}

void uninit_prepare(Thread *thread, Block *block, const View *view, FillNeed need) {
  Uninit *uninit = uninit_of(block);
  if (!uninit->dtype || !uninit->is_lazy || !view_numel(view)) return;
  size_t bytes = (size_t)view_numel(view) * view->dtype->itemsize;
  bool is_first_given = need == FILL_FOR_FOREIGN_CODE && !uninit->was_given;
  bool is_private = !block->reach.shared_with_numpy && (!block->allocation.escape || is_first_given);
  bool is_cheap = bytes >= LAZY_BYTES && view_is_solid(view) && need == FILL_TO_READ;
  uninit->was_given |= need == FILL_FOR_FOREIGN_CODE;
  lock(&fill_lock);
  if (need == FILL_TO_WAIT || (need == FILL_FOR_FOREIGN_CODE && (!is_first_given || bytes > GIVEN_BYTES))) {
    /* Whole pages that the call leaves out are found when they are read. */
  } else if (may_be_written(thread, block) || (!is_private && !view_is_solid(view))) {
    if (need == FILL_TO_READ) unchecked(LARGE, "other code may be writing to them, so they were not marked");
  } else if (is_cheap || uninit_scan_is_due(block)) {
    if (is_private || need != FILL_TO_WRITE) fill_late(block, view, need, is_private);
  } else {
    unchecked(LARGE, "after a tensor's first 32 uses, only one small use in 64 looks for untouched pages");
  }
  unlock(&fill_lock);
}

AFTER_FORK { unlock(&fill_lock); }

/* Searching a page that nothing has touched would map it. */
void uninit_visit_touched(const Block *block, Span span, SpanVisitor visit, void *context) {
  bool is_all;
  if (uninit_of(block)->is_lazy && span_bytes(span) > LAZY_BYTES)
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

void uninit_quieten(Block *block, const View *view) {
  if (uninit_is_nan(block, view)) uninit_visit_touched(block, view_span(view), quieten_span, (void *)view->dtype);
}

static void wipe_span(Span span, void *context UNUSED) { memset(span.start, 0, span_bytes(span)); }

void uninit_release(Block *block) {
  shadow_drop(block);
  if (uninit_of(block)->dtype && dtype_has_nans(uninit_of(block)->dtype))
    uninit_visit_touched(block, (Span){block->data + uninit_of(block)->first_offset, block->data + block->size},
                         wipe_span, NULL);
}

bool uninit_remains(Block *block) {
  Uninit *uninit = uninit_of(block);
  const DType *dtype = uninit->dtype;
  if (!dtype) return false;
  if (uninit->is_lazy) {
    bool is_all = false;
    if (uninit_scan_is_due(block)) untouched_visit_others(block_span(block), NULL, NULL, &is_all);
    if (!is_all) return true;
    uninit->is_lazy = false;
  }
  View whole = view_of_elements(block->data, block->size, dtype);
  char *found =
      pattern_find(&whole, (Span){block->data + uninit->first_offset, block->data + block->size}, dtype, PATTERN_ANY);
  if (found) uninit->first_offset = (size_t)(found - block->data);
  if (!found) uninit->dtype = NULL;
  return found;
}

bool uninit_is_nan(const Block *block, const View *view) {
  const DType *dtype = uninit_of(block)->dtype;
  return dtype && dtype_has_nans(dtype) && pattern_is_shared(dtype, view->dtype);
}

bool uninit_is_in(const Block *block, const View *view) {
  const DType *dtype = uninit_of(block)->dtype;
  return dtype && pattern_find(view, view_span(view), dtype, PATTERN_ANY);
}

bool uninit_is_surely_in(const Block *block, const View *view, const DType *dtype) {
  size_t bytes = pattern_count(view, dtype, NULL) * view->dtype->itemsize;
  return bytes >= SURE_BYTES || (bytes && (uninit_is_nan(block, view) || dtype_is_bool(view->dtype)));
}

bool uninit_must_stay(const Block *block, const DType *dtype) {
  return uninit_of(block)->has_copies && !dtype_has_nans(dtype) && dtype->itemsize <= 2;
}

bool uninit_defuse(Thread *thread, Block *block, const View *view) {
  const DType *dtype = uninit_of(block)->dtype;
  if (!dtype || uninit_must_stay(block, dtype) || may_be_written(thread, block) ||
      !uninit_is_surely_in(block, view, dtype))
    return false;
  bool is_nan = uninit_is_nan(block, view);
  /* Fresh memory mostly holds zeros, which are safe as indices. One half is safe as a probability too. */
  uint64_t value[2] = {!is_nan                            ? 0
                       : dtype->float_size == 8           ? 0x3FE0000000000000
                       : dtype->float_size == 4           ? 0x3F000000
                       : !strcmp(dtype->name, "bfloat16") ? 0x3F00
                                                          : 0x3800};
  pattern_count(view, dtype, value);
  return true;
}

Bad uninit_examine(Block *block, const View *view, bool with_pattern) {
  const DType *dtype = uninit_of(block)->dtype;
  Bad bad = {.has_pattern = with_pattern && dtype && pattern_find(view, view_span(view), dtype, PATTERN_ANY)};
  if (!bad.has_pattern && !uninit_of(block)->shadow) return bad;
  if (bad.has_pattern) bad.mark = uninit_of(block)->mark;
  bad.flags = flags_new(view);
  size_t count = 0;
  if (bad.flags.data) {
    if (bad.has_pattern) pattern_flag(view, dtype, &bad.flags);
    if (uninit_of(block)->shadow) shadow_read(block, view, &bad.flags, &bad.mark);
    count = flags_count(&bad.flags);
  } else if (bad.has_pattern) {
    count = MAX(pattern_count(view, dtype, NULL), 1);
  }
  bad.extent = !count ? EXTENT_NONE : (int64_t)count < view_numel(view) ? EXTENT_PART : EXTENT_ALL;
  if (bad.extent != EXTENT_PART) flags_free(&bad.flags);
  if (bad.extent == EXTENT_ALL) bad.flags = flags_uniform(true);
  return bad;
}

size_t uninit_count(Block *block, const View *view) {
  uninit_prepare(thread_current(), block, view, FILL_TO_READ);
  const DType *dtype = uninit_of(block)->dtype;
  Bad bad = uninit_examine(block, view, true);
  size_t count = bad.extent == EXTENT_ALL ? (size_t)view_numel(view)
                 : bad.flags.data         ? flags_count(&bad.flags)
                 : bad.extent && dtype    ? pattern_count(view, dtype, NULL)
                                          : 0;
  flags_free(&bad.flags);
  return count;
}
