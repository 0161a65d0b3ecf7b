#include "poison.h"

#include "boundary.h"
#include "events.h"
#include "pattern.h"
#include "verdict.h"

/* A larger block is filled in stripes, so that one which the program barely touches stays out of memory. */
#define FILL_LIMIT (16 * MIB)
#define STRIPES 16
#define STRIPE_BYTES (64 * KIB)
/* A cache that is never full would otherwise be searched at every use. */
#define ROUTINE_SCAN_BYTES (64 * KIB)
#define FIRST_SCANS 32
/* Fewer bytes than this could be data that matches by chance, and data must never be changed. */
#define SURE_BYTES 8

void poison_mark(Block *block, const DType *dtype, const Site *origin) {
  block->life.poison.origin = origin;
  block->life.poison.witness = 0;
  block->life.poison.scans = 0;
  block->life.poisoned_as = dtype;
}

void poison_block(Block *block, const DType *dtype, const Site *origin) {
  if (block->size <= FILL_LIMIT) {
    pattern_fill(block_span(block), dtype);
  } else {
    for (size_t i = 0; i < STRIPES; i++) {
      char *start = block->data +
                    (i + 1 < STRIPES ? (block->size / (STRIPES - 1) & ~(size_t)63) * i : block->size - STRIPE_BYTES);
      pattern_fill((Span){start, start + STRIPE_BYTES}, dtype);
    }
  }
  poison_mark(block, dtype, origin);
}

void poison_tail(Block *block, size_t offset, const DType *dtype, const Site *origin) {
  if (offset >= block->size) return;
  pattern_fill((Span){block->data + offset, block->data + LESSER(block->size, offset + FILL_LIMIT)}, dtype);
  poison_mark(block, dtype, origin);
}

void poison_spread(const Block *from, Block *to) {
  const DType *dtype = from->life.poisoned_as;
  if (dtype && to->life.poisoned_as == dtype) to->life.poison.witness = 0;
  if (dtype && !to->life.poisoned_as) poison_mark(to, dtype, from->life.poison.origin);
}

bool poison_remains(Block *block) {
  Life *life = &block->life;
  const DType *dtype = life->poisoned_as;
  if (!dtype || block->size > FILL_LIMIT) return dtype;
  View whole = view_of_elements(block->data, block->size, dtype);
  char *found =
      pattern_find(&whole, (Span){block->data + life->poison.witness, block->data + block->size}, dtype, PATTERN_ANY);
  if (found) life->poison.witness = (size_t)(found - block->data);
  if (!found && !life->contested) life->poisoned_as = NULL;
  return found;
}

bool poison_fills(const Block *block, const View *view) {
  const DType *dtype = block->life.poisoned_as;
  if (!dtype || !pattern_find(view, (Span){view->data, view->data + 1}, dtype, PATTERN_UNTOUCHED)) return false;
  return (int64_t)pattern_count(view, dtype, NULL) == view_numel(view);
}

static bool is_scan_due(Block *block, const View *view) {
  if ((size_t)view_numel(view) * view->dtype->itemsize <= ROUTINE_SCAN_BYTES) return true;
  uint32_t scans = ++block->life.poison.scans;
  return scans <= FIRST_SCANS || scans % 64 == 0;
}

static bool is_sure(const View *view, size_t count) {
  return count * view->dtype->itemsize >= SURE_BYTES || (count && dtype_is_bool(view->dtype));
}

void poison_convert(Block *source, const View *from, Block *block, const View *to) {
  const DType *dtype = source->life.poisoned_as;
  bool is_alike = from->ndim == to->ndim && !memcmp(from->sizes, to->sizes, (size_t)from->ndim * sizeof *from->sizes);
  bool can_hold_pattern = to->dtype->float_size > 1 || to->dtype->itemsize >= 4;
  if (from->dtype != dtype || !is_alike || !can_hold_pattern || !is_scan_due(source, from)) return;
  size_t count = pattern_count(from, dtype, NULL);
  /* One NaN may always take the place of another. */
  if (!is_sure(from, count) && !(count && dtype->float_size > 1 && to->dtype->float_size)) return;
  pattern_carry(from, to);
  poison_mark(block, to->dtype, source->life.poison.origin);
}

static void report(const Block *source, const View *view, const char *address, size_t count) {
  if (event_begin("uninitialized", NULL)) {
    event_view("view", view);
    json_address("address", address);
    json_number("elements", (int64_t)count);
    event_site("origin", source->life.poison.origin);
    event_block("block", source);
    event_end();
  }
  verdict_warning();
}

void poison_check_read(Block *block, const View *view) {
  const DType *dtype = block->life.poisoned_as;
  bool whole = view->storage_bytes == block->size && view_covers_storage(view);
  if (!dtype || (!whole && (!poison_remains(block) || !is_scan_due(block, view)))) return;
  char *found = pattern_find(view, view_span(view), dtype, PATTERN_ANY);
  /* Fresh memory mostly holds zeros. With those the program goes on as it would have, and one cause is one finding. */
  size_t count = found ? pattern_count(view, dtype, NULL) : 0;
  if (is_sure(view, count)) pattern_count(view, dtype, (const char[sizeof(double _Complex)]){0});
  if (found) report(block, view, found, count);
  if (whole) block->life.poisoned_as = NULL;
}

void poison_check_computed(const Block *source, Block *block, const View *view) {
  const DType *dtype = source->life.poisoned_as;
  if (view->dtype != dtype) return;
  poison_spread(source, block);
  char *found = is_scan_due(block, view) ? pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED) : NULL;
  if (!found) return;
  report(source, view, found, 0);
  block->life.poisoned_as = NULL;
}

static void check_outputs(const Arguments *outputs, const Block *source) {
  FOR_ARGUMENTS (output, outputs)
    if (output->block.block && !output->read_only && argument_is_readable(output))
      poison_check_computed(source, output->block.block, &output->view);
}

void poison_after_foreign_call(Boundary *boundary) {
  /* An output that the call has filled is the common case, and ends here after one search. */
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    Block *block = argument->poisoned ? block_if_live(argument->block) : NULL;
    if (!block || !poison_remains(block)) continue;
    check_outputs(&boundary->arguments, block);
    check_outputs(&boundary->results, block);
    if (pattern_in_number(boundary->number, block->life.poisoned_as))
      report(block, &argument->view, argument->view.data, 0);
  }
  FOR_ARGUMENTS (result, &boundary->results)
    if (result->block.block && argument_is_readable(result) && poison_remains(result->block.block))
      poison_check_computed(result->block.block, result->block.block, &result->view);
}
