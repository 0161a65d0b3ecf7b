/* What a device back end may call in the core. */
#include <Python.h>

#include "base/pattern.h"
#include "base/process.h"
#include "base/tally.h"
#include "call/device_api.h"
#include "context/forward.h"
#include "detect/detector.h"
#include "detect/growth.h"
#include "detect/mutation/saved.h"
#include "detect/uninitialized/fill.h"
#include "log/events.h"
#include "log/records.h"
#include "log/verdict.h"
#include "os/patch.h"
#include "pipeline/device_calls.h"
#include "pipeline/whereabouts.h"

static bool is_exact(void) { return options.exact; }
static bool is_light(void) { return options.light; }

static bool sandboxed(void) { return is_sandboxed; }
static bool asleep(void) { return is_asleep; }
static bool stops_at_error(void) { return options.on_error == ON_ERROR_STOP; }

static Import patches[640];
static size_t patch_count, patches_applied;

static void add_patch(const char *symbol, void *replacement, void **original, bool (*wanted)(const char *)) {
  if (patch_count < COUNT(patches))
    patches[patch_count++] = (Import){symbol, replacement, original, wanted, 0};
  else
    unchecked("some calls into the device's libraries", "there are too many functions to intercept");
}

static void apply_patches(Visitor visitor) {
  patch_imports_and_visit(patches + patches_applied, patch_count - patches_applied, visitor);
  patches_applied = patch_count;
}

static bool patch(const char *symbol, void *replacement, void **original, bool (*wanted)(const char *)) {
  size_t index = patch_count;
  add_patch(symbol, replacement, original, wanted);
  apply_patches(NULL);
  return index < patch_count && patches[index].patched;
}

static void *python_thread(void) { return frame_current() ? thread_current() : NULL; }
static bool others_busy(void *thread) { return threads_busy(thread ? thread : thread_if_known()); }

static Call *outermost_call(void) {
  Thread *thread = thread_if_known();
  return thread ? call_outermost(thread, frame_current()) : NULL;
}

static const Site *current_site(const char **name) {
  Call *call = outermost_call();
  *name = call ? call->name : NULL;
  return call ? call_site(call) : site_current();
}

static bool in_foreign_call(void) { return outermost_call() && outermost_call()->kind == CALL_FOREIGN; }

static bool in_call(void) { return thread_if_known() && thread_if_known()->depth; }

/* torch/_native/registry.py gives each such implementation an operator in this namespace. */
static bool in_torch_kernel(void) {
  const Thread *thread = thread_if_known();
  for (int depth = 0; thread && depth < thread->depth; depth++)
    if (thread->stack[depth].op && starts_with(thread->stack[depth].name, "_native::")) return true;
  return false;
}

static void log_event(void *thread, const Schema *schema, void *event) {
  Thread *own = thread_if_known();
  LocatedEvent *located = event;
  if (!thread && !located->culprit) located->culprit = forward_stand_in(own);
  located->worker = thread && thread != own;
  if (event_begin(thread ? thread : own, schema, event, 0)) event_end(schema, event);
}

static bool call_moves_storage(void) { return outermost_call() && outermost_call()->moves_storage; }
static AllocationRecord host_block(const void *address) { return block_record(arena_find_live(address)); }

static void verdict(void *thread, bool is_error) {
  Thread *owner = thread != thread_if_known() ? thread : NULL;
  if (is_error && options.on_error == ON_ERROR_STOP) verdict_stop(owner);
  if (owner && options.on_error == ON_ERROR_ASK) owner->pending = true;
  if (!owner) verdict_warning();
}

static bool has_escaped_on_host(const void *address) {
  const Block *block = arena_find(address);
  return block && block->allocation.escape;
}

static void mark_uninitialized_on_host(const View *view, uint32_t pattern, const Site *origin) {
  Block *block = arena_find_live(view->base);
  if (!block || !view_is_solid(view) || (uintptr_t)view->data % 4) return;
  Span span = view_span(view);
  size_t unit = view->dtype->itemsize >= 8 ? 8 : 4;
  uint64_t wide = pattern * 0x100000001u;
  bool any = false;
  for (char *at = span.start; at + unit <= span.end; at += unit)
    if (!memcmp(at, &wide, unit) && (view->dtype->float_size || unit == 8)) {
      pattern_fill((Span){at, at + unit}, view->dtype);
      any = true;
    }
  if (any) uninit_mark(block, view->dtype, origin);
}

static void note_freed(const void *address) { DETECT(on_device_free, address); }

static void note_growth(const Site *made, int64_t bytes) {
  if (options.leaks) growth_note(made, bytes);
}

static const DeviceCore core = {
    .exact = is_exact,
    .light = is_light,
    .asleep = asleep,
    .sandboxed = sandboxed,
    .stops_at_error = stops_at_error,
    .symbol = patch_symbol,
    .patch = patch,
    .add_patch = add_patch,
    .apply_patches = apply_patches,
    .patch_follow = patch_follow,
    .patch_word = patch_word,
    .patch_binding = patch_binding,
    .python_thread = python_thread,
    .others_busy = others_busy,
    .current_site = current_site,
    .in_foreign_call = in_foreign_call,
    .in_call = in_call,
    .in_torch_kernel = in_torch_kernel,
    .log_event = log_event,
    .whereabouts_now = whereabouts_now,
    .whereabouts_log = whereabouts_log,
    .host_block = host_block,
    .call_moves_storage = call_moves_storage,
    .verdict = verdict,
    .unchecked = unchecked,
    .tally = tally_count,
    .has_escaped_on_host = has_escaped_on_host,
    .mark_uninitialized_on_host = mark_uninitialized_on_host,
    .view_numel = view_numel,
    .view_span = view_span,
    .view_is_contiguous = view_is_contiguous,
    .view_is_solid = view_is_solid,
    .view_equal = view_equal,
    .view_layout_hash = view_layout_hash,
    .freed = note_freed,
    .note_growth = note_growth,
    .report_shortage = growth_report_shortage,
    .saved_take_baselines = saved_take_baselines,
    .saved_recheck = saved_recheck,
    .saved_newest = saved_newest,
    .saved_writer = saved_writer,
    .saved_note_change = saved_note_change,
    .saved_note_unmeasured = saved_note_unmeasured,
};

PyObject *device_core_capsule(void) { return PyCapsule_New((void *)&core, "tensorsan.DeviceCore", NULL); }
