/* write-outside-view: compares the bytes around and between a view's elements before and after a foreign call. */
#include <stdlib.h>

#include "base/process.h"
#include "base/slots.h"
#include "call/foreign.h"
#include "call/sampling.h"
#include "call/writers.h"
#include "detect/detector.h"
#include "detect/stores.h"
#include "log/verdict.h"

/* How far to look on each side of a view's first and last byte. */
#define ROUTINE_REACH (8 * KIB)
#define INSPECTION_REACH (8 * MIB)
#define IMAGE_LIMIT (64 * MIB)

typedef struct {
  Span span;
  const Operand *operand;
} Window;

typedef struct {
  int count;
  Window windows[2 * MAX_FOREIGN_OPERANDS];
  char *images; /* What the windows held, one after another. */
  size_t capacity;
} Surroundings;

CALL_STATE(Surroundings, surroundings_of)

/* The calls whose changed surroundings a replay has already looked into. */
static Slots explained;

static void skip(const char *why) { unchecked("write-outside-view in some calls", why); }

static bool has_surroundings(const Call *call, const Operand *operand) {
  if (!operand_is_readable(operand)) return false;
  FOR_OPERANDS (other, &call->inputs)
    if (other->view.base == operand->view.base && view_covers_storage(&other->view)) return false;
  return true;
}

/* Returns the bytes that all the windows take. */
static size_t add_windows(const Call *call, const Operand *operand, size_t total) {
  Surroundings *surroundings = surroundings_of(call);
  ptrdiff_t reach = foreign_of(call)->inspected ? INSPECTION_REACH : ROUTINE_REACH;
  Span span = view_span(&operand->view);
  ptrdiff_t inward = view_is_solid(&operand->view) ? 0 : MIN(reach, (span.end - span.start + 1) / 2);
  Span sides[] = {{span.start - reach, span.start + inward}, {span.end - inward, span.end + reach}};
  for (size_t side = 0; side < COUNT(sides); side++) {
    Span window = span_common(sides[side], view_storage(&operand->view));
    if (total + span_bytes(window) > IMAGE_LIMIT) {
      skip("the surroundings of their views take over 64 MiB");
    } else if (span_bytes(window)) {
      total += span_bytes(window);
      surroundings->windows[surroundings->count++] = (Window){window, operand};
    }
  }
  return total;
}

static void resize_images(Surroundings *surroundings, size_t bytes) {
  free(surroundings->images);
  surroundings->images = bytes ? malloc(bytes) : NULL;
  surroundings->capacity = surroundings->images ? bytes : 0;
}

static void before_foreign(Thread *thread UNUSED, Call *call) {
  Surroundings *surroundings = surroundings_of(call);
  surroundings->count = 0;
  size_t total = 0;
  FOR_OPERANDS (operand, &call->inputs) {
    if (!has_surroundings(call, operand)) continue;
    if (call->inputs.is_incomplete)
      return skip("they were given more than can be followed, which may include other views");
    total = add_windows(call, operand, total);
  }
  if (total > surroundings->capacity) resize_images(surroundings, total);
  if (total > surroundings->capacity) {
    surroundings->count = 0;
    skip("memory was short");
  }
  char *image = surroundings->images;
  for (const Window *window = surroundings->windows; window < surroundings->windows + surroundings->count; window++)
    image = mempcpy(image, window->span.start, span_bytes(window->span));
}

/* The first to the last byte in the window that changed and that the call had no right to. */
static Span find_damage(const Call *call, Span window, char *image) {
  if (!memcmp(image, window.start, span_bytes(window))) return (Span){0};
  FOR_HOST_OPERANDS (operand, &call->inputs)
    if (!operand_is_broken(operand)) view_overlay(&operand->view, window, image);
  FOR_HOST_OPERANDS (result, &call->outputs)
    if (!operand_is_broken(result) && result->form != FORM_ADDRESS) view_overlay(&result->view, window, image);
  if (!memcmp(image, window.start, span_bytes(window))) return (Span){0};
  Span damage = window;
  while (damage.start < damage.end && *damage.start == image[damage.start - window.start]) damage.start++;
  while (damage.end > damage.start && damage.end[-1] == image[damage.end - 1 - window.start]) damage.end--;
  return damage;
}

/* Of several views in one storage, the one that the damage is most likely to have come from. */
static const Operand *nearest_view(const Call *call, const Operand *nearest, char *damage) {
  size_t least = SIZE_MAX;
  FOR_HOST_OPERANDS (operand, &call->inputs) {
    if (operand_is_broken(operand) || !span_holds(view_storage(&operand->view), damage)) continue;
    Span span = view_span(&operand->view);
    size_t distance = damage < span.start ? 2 * (size_t)(span.start - damage) : span_bytes((Span){span.end, damage});
    if (operand_is_read_only(operand)) distance += SIZE_MAX / 2;
    if (distance >= least) continue;
    least = distance;
    nearest = operand;
  }
  return nearest;
}

typedef enum { PROVED, UNPROVED, SUSPECTED } Proof;

typedef struct {
  const Call *call;
  Span span;
} Damage;

/* In a sandbox, so that the same store changes the first byte again. */
static void undo_and_watch(const void *context) {
  const Damage *damage = context;
  const Surroundings *surroundings = surroundings_of(damage->call);
  const char *image = surroundings->images;
  for (const Window *window = surroundings->windows; window < surroundings->windows + surroundings->count; window++) {
    Span part = span_common(window->span, damage->span);
    if (span_bytes(part)) memcpy(part.start, image + (part.start - window->span.start), span_bytes(part));
    image += span_bytes(window->span);
  }
  watchpoint_on_byte(damage->span.start);
}

static void report(const Call *call, const Operand *operand, Span damage, Proof proof) {
  Store store = store_find(undo_and_watch, &(Damage){call, damage});
  REPORT(OutsideViewEvent, .note = proof == SUSPECTED, .unproved = proof == UNPROVED, .native = STORE_FRAMES(store),
         .block = block_record(operand->block.block), .address = damage.start, .bytes = (int64_t)span_bytes(damage),
         .operand = operand_record(operand));
}

/* Another thread, or an address that native code has kept, may have made the change. Only a replay can tell. */
static void judge_doubtful(const Call *call, const Operand *operand, Span damage) {
  const ForeignCall *foreign = foreign_of(call);
  const void *key = (const void *)(foreign->key | 1);
  bool is_explained = slots_find(&explained, key) >= 0;
  if (foreign->replayed) {
    if (!is_explained) slots_add(&explained, key);
    return;
  }
  skip("other code that has the same storage could have made the change");
  if (is_explained) return;
  sampling_request(foreign->key);
  if (!operand->has_extent || writers_of(operand) == WRITERS_SEEN) return;
  report(call, operand, damage, SUSPECTED);
}

/* The reader of the log makes the whole judgement. Only the part that stops the program has to be applied here. */
static void judge(const Call *call, const Operand *operand, Span damage) {
  const ForeignCall *foreign = foreign_of(call);
  Span span = view_span(&operand->view);
  bool is_halo = damage.start < span.start && damage.end > span.end;
  if (foreign->disturbed) {
    if (!call->op) skip("they ran Python code or changed a layout, and so may write elsewhere");
  } else if (writers_of(operand) != WRITERS_NONE || spans_meet(damage, operand->given_earlier)) {
    judge_doubtful(call, operand, damage);
  } else if (operand->has_extent && !is_halo) {
    report(call, operand, damage, PROVED);
  } else if (!foreign->replayed && (operand->has_extent || view_numel(&operand->view) > 1)) {
    report(call, operand, damage, UNPROVED);
  }
}

static void after_foreign(Thread *thread UNUSED, Call *call) {
  Surroundings *surroundings = surroundings_of(call);
  char *image = surroundings->images;
  const Operand *first = NULL;
  Span damage = {0};
  for (const Window *window = surroundings->windows; window < surroundings->windows + surroundings->count; window++) {
    const Operand *operand = window->operand;
    if (operand_is_readable(operand) && (!first || first->view.base == operand->view.base)) {
      damage = span_around(damage, find_damage(call, window->span, image));
      if (!first && span_bytes(damage)) first = operand;
    }
    image += span_bytes(window->span);
  }
  if (first) judge(call, nearest_view(call, first, damage.start), damage);
  if (surroundings->capacity > MIB) resize_images(surroundings, 0);
}

DETECTOR(.order = ORDER_ERRORS + 3, .before_foreign = before_foreign, .after_foreign = after_foreign);
