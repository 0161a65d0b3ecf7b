#include "boundary.h"
#include "events.h"
#include "sampling.h"
#include "verdict.h"
#include "writers.h"

/* How far to look on each side of a view's first and last byte. */
#define ROUTINE_REACH (8 * KIB)
#define INSPECTION_REACH (8 * MIB)
#define IMAGE_LIMIT (64 * MIB)

/* The calls whose changed neighbours a repeat has already looked into. A slot that two share costs another repeat. */
static _Atomic uint64_t explained[256];

static void skip(const char *why) { event_unchecked("write-outside-view in some calls", why); }

static Span span_around(Span a, Span b) {
  if (!span_bytes(a) || !span_bytes(b)) return span_bytes(a) ? a : b;
  return (Span){LESSER(a.start, b.start), GREATER(a.end, b.end)};
}

void neighbours_note_handed(Block *block, const View *view) {
  block->life.handed = span_around(block->life.handed, view_span(view));
}

void neighbours_note_workspace(Arguments *arguments) {
  FOR_ARGUMENTS (argument, arguments) {
    argument->handed = view_storage(&argument->view);
    if (block_if_live(argument->block)) argument->block.block->life.handed = argument->handed;
  }
}

static bool has_neighbours(const Arguments *arguments, const Argument *argument) {
  if (!argument_is_readable(argument)) return false;
  FOR_ARGUMENTS (other, arguments)
    if (other->view.base == argument->view.base && view_covers_storage(&other->view)) return false;
  return true;
}

void neighbours_remember(Boundary *boundary) {
  Neighbours *neighbours = &boundary->neighbours;
  Arguments *arguments = &boundary->arguments;
  ptrdiff_t reach = boundary->inspected ? INSPECTION_REACH : ROUTINE_REACH;
  size_t total = 0;
  FOR_ARGUMENTS (argument, arguments) {
    if (!has_neighbours(arguments, argument)) continue;
    if (arguments->incomplete) return skip("they were given more than can be followed, which may include other views");
    Span span = view_span(&argument->view);
    ptrdiff_t inward = view_is_solid(&argument->view) ? 0 : LESSER(reach, (span.end - span.start + 1) / 2);
    Span sides[] = {{span.start - reach, span.start + inward}, {span.end - inward, span.end + reach}};
    for (int side = 0; side < 2; side++) {
      Span window = span_common(sides[side], view_storage(&argument->view));
      if (!span_bytes(window)) continue;
      if (total + span_bytes(window) > IMAGE_LIMIT) {
        skip("the surroundings of their views take over 64 MiB");
        continue;
      }
      total += span_bytes(window);
      neighbours->windows[neighbours->count].span = window;
      neighbours->windows[neighbours->count++].argument = (int)(argument - arguments->items);
    }
  }
  if (total > neighbours->capacity) {
    free(neighbours->images);
    neighbours->capacity = (neighbours->images = malloc(total)) ? total : 0;
    if (!neighbours->images) {
      neighbours->count = 0;
      skip("memory was short");
    }
  }
  char *image = neighbours->images;
  for (int i = 0; i < neighbours->count; i++)
    image = mempcpy(image, neighbours->windows[i].span.start, span_bytes(neighbours->windows[i].span));
}

/* The first to the last byte in the window that changed and that the call had no right to. */
static Span find_damage(const Boundary *boundary, Span window, char *image) {
  if (!memcmp(image, window.start, span_bytes(window))) return (Span){0};
  FOR_ARGUMENTS (argument, &boundary->arguments)
    if (!argument->broken) view_overlay(&argument->view, window, image);
  FOR_ARGUMENTS (result, &boundary->results)
    if (!result->broken && result->route != ROUTE_ADDRESS) view_overlay(&result->view, window, image);
  if (!memcmp(image, window.start, span_bytes(window))) return (Span){0};
  Span damage = window;
  while (damage.start < damage.end && *damage.start == image[damage.start - window.start]) damage.start++;
  while (damage.end > damage.start && damage.end[-1] == image[damage.end - 1 - window.start]) damage.end--;
  return damage;
}

/* Of several views in one storage, the one that the damage is most likely to have come from. */
static const Argument *nearest_view(const Arguments *arguments, const Argument *nearest, const char *damage) {
  size_t least = SIZE_MAX;
  FOR_ARGUMENTS (argument, arguments) {
    if (argument->broken || !span_holds(view_storage(&argument->view), damage)) continue;
    Span span = view_span(&argument->view);
    size_t distance =
        damage < span.start ? 2 * (size_t)(span.start - damage) : span_bytes((Span){span.end, (char *)damage});
    if (argument->read_only) distance += SIZE_MAX / 2;
    if (distance < least) least = distance, nearest = argument;
  }
  return nearest;
}

static void report(const char *type, const Argument *argument, Span damage) {
  if (!event_begin(type, NULL)) return;
  json_address("address", damage.start);
  json_number("bytes", (int64_t)span_bytes(damage));
  event_argument("argument", argument);
  event_block("block", argument->block.block);
  event_end();
}

/* Another thread, or an address that native code has kept, may have made the change. Only a repeat can tell. */
static void judge_doubtful(const Boundary *boundary, const Argument *argument, Span damage) {
  _Atomic uint64_t *slot = &explained[boundary->key % COUNT(explained)];
  if (boundary->repeated) {
    *slot = boundary->key;
    return;
  }
  skip("other code that has the same storage could have made the change");
  if (*slot == boundary->key) return;
  sampling_request(boundary->key);
  if (!argument->declared || writers_of(argument) == WRITERS_SEEN) return;
  report("outside-view:note", argument, damage);
  verdict_warning();
}

/* checks/outside_view.py has the rules. Only the one that stops the program has to be applied here. */
static void judge(const Call *call, const Argument *argument, Span damage) {
  const Boundary *boundary = call->boundary;
  Span span = view_span(&argument->view);
  bool is_halo = damage.start < span.start && damage.end > span.end;
  if (boundary->disturbed) {
    if (!call->operator) skip("they ran Python code or changed a layout, and so may write elsewhere");
  } else if (writers_of(argument) != WRITERS_NONE || span_bytes(span_common(damage, argument->handed))) {
    judge_doubtful(boundary, argument, damage);
  } else if (argument->declared && !is_halo) {
    report("outside-view", argument, damage);
    verdict_error();
  } else if (!boundary->repeated && (argument->declared || view_numel(&argument->view) > 1)) {
    report("outside-view:unproved", argument, damage);
    verdict_warning();
  }
}

void neighbours_compare(const Call *call) {
  Boundary *boundary = call->boundary;
  Neighbours *neighbours = &boundary->neighbours;
  char *image = neighbours->images;
  const Argument *first = NULL;
  Span damage = {0};
  for (int i = 0; i < neighbours->count; image += span_bytes(neighbours->windows[i++].span)) {
    const Argument *argument = &boundary->arguments.items[neighbours->windows[i].argument];
    if (!argument_is_readable(argument) || (first && first->view.base != argument->view.base)) continue;
    damage = span_around(damage, find_damage(boundary, neighbours->windows[i].span, image));
    if (!first && span_bytes(damage)) first = argument;
  }
  if (first) judge(call, nearest_view(&boundary->arguments, first, damage.start), damage);
  if (neighbours->capacity > MIB) free(neighbours->images), neighbours->images = NULL, neighbours->capacity = 0;
}
