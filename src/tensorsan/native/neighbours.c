#include "boundary.h"
#include "callback.h"
#include "events.h"
#include "sampling.h"
#include "verdict.h"

/* How far to look on each side of a view's first and last byte. */
#define ROUTINE_REACH (8 * KIB)
#define INSPECTION_REACH (8 * MIB)
#define IMAGE_LIMIT (64 * MIB)

static uint64_t time_of_others(Thread *thread) {
  if (!threads_have_others()) return 0;
  PyGILState_STATE gil;
  if (!callback_enter(thread, &gil)) return tick(); /* Never the same twice. */
  uint64_t time = threads_time_of_others();
  callback_leave(thread, gil);
  return time;
}

bool neighbours_contested(Thread *thread, const Boundary *boundary, const Argument *argument) {
  const Block *block = argument->block.block;
  if (block ? block->life.contested : pages_are_shared(argument->view.base)) return true;
  return time_of_others(thread) != boundary->neighbours.others_time;
}

static bool has_neighbours(const Arguments *arguments, const Argument *argument) {
  if (!argument_is_readable(argument)) return false;
  FOR_ARGUMENTS (other, arguments)
    if (other->view.base == argument->view.base && view_covers_storage(&other->view)) return false;
  return true;
}

void neighbours_remember(Thread *thread, Boundary *boundary) {
  Neighbours *neighbours = &boundary->neighbours;
  Arguments *arguments = &boundary->arguments;
  ptrdiff_t reach = boundary->inspected ? INSPECTION_REACH : ROUTINE_REACH;
  size_t total = 0;
  bool has_read_only = false;
  FOR_ARGUMENTS (argument, arguments) {
    has_read_only |= argument->read_only;
    if (arguments->incomplete || !has_neighbours(arguments, argument)) continue;
    Span span = view_span(&argument->view);
    ptrdiff_t inward = view_is_solid(&argument->view) ? 0 : LESSER(reach, (span.end - span.start + 1) / 2);
    Span sides[] = {{span.start - reach, span.start + inward}, {span.end - inward, span.end + reach}};
    for (int side = 0; side < 2; side++) {
      Span window = span_common(sides[side], view_storage(&argument->view));
      if (!span_bytes(window) || total + span_bytes(window) > IMAGE_LIMIT) continue;
      total += span_bytes(window);
      neighbours->windows[neighbours->count].span = window;
      neighbours->windows[neighbours->count++].argument = (int)(argument - arguments->items);
    }
  }
  if (total > neighbours->capacity) {
    free(neighbours->images);
    neighbours->capacity = (neighbours->images = malloc(total)) ? total : 0;
    if (!neighbours->images) neighbours->count = 0;
  }
  if (neighbours->count || has_read_only) neighbours->others_time = time_of_others(thread);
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

void neighbours_compare(Thread *thread, Boundary *boundary) {
  Neighbours *neighbours = &boundary->neighbours;
  char *image = neighbours->images;
  for (int i = 0; i < neighbours->count && !boundary->disturbed; image += span_bytes(neighbours->windows[i++].span)) {
    const Argument *argument = &boundary->arguments.items[neighbours->windows[i].argument];
    Span damage =
        argument_is_readable(argument) ? find_damage(boundary, neighbours->windows[i].span, image) : (Span){0};
    if (!span_bytes(damage)) continue;
    if (neighbours_contested(thread, boundary, argument)) { /* A sandboxed copy has the memory to itself. */
      sampling_request(boundary->key);
      break;
    }
    if (event_begin("outside-view", NULL)) {
      json_address("address", damage.start);
      json_number("bytes", (int64_t)span_bytes(damage));
      event_argument("argument", nearest_view(&boundary->arguments, argument, damage.start));
      event_block("block", argument->block.block);
      event_end();
    }
    verdict_error();
    break;
  }
  if (neighbours->capacity > MIB) free(neighbours->images), neighbours->images = NULL, neighbours->capacity = 0;
}
