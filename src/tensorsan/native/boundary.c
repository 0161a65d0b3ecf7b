#include "boundary.h"

#include "blocks.h"
#include "callback.h"
#include "copies.h"
#include "device.h"
#include "events.h"
#include "foreign_flow.h"
#include "margins.h"
#include "metadata.h"
#include "operators.h"
#include "patch.h"
#include "sampling.h"
#include "saved.h"
#include "signals.h"
#include "verdict.h"
#include "writers.h"

#define ROUTINE_HASH_BYTES (256 * KIB)

Boundary *boundary_open(Call *call) {
  if (!call->boundary && !(call->boundary = pages_table(sizeof(Boundary)))) return NULL;
  Boundary *boundary = call->boundary;
  arguments_clear(&boundary->arguments);
  arguments_clear(&boundary->results);
  boundary->inspected = boundary->repeated = boundary->disturbed = boundary->no_result = false;
  boundary->number = 0;
  boundary->margins = 0;
  boundary->neighbours.count = 0;
  return boundary;
}

void boundary_note_callback(Thread *thread, Frame frame) {
  Call *top = call_top(thread);
  if (top && top->kind == CALL_FOREIGN && top->boundary && !top->interpreted && top->frame != frame)
    top->boundary->disturbed = true;
}

static PyObject *origin_as_python(const Call *call, Origin origin) {
  if (origin.invocation) return invocation_as_python(origin.invocation);
  return Py_BuildValue("ssNK", call->operator->name, call->operator->overload, values_as_python(*origin.values),
                       (unsigned long long)(uintptr_t)origin.values->start);
}

static void inspect(Thread *thread, Call *call, Origin origin) {
  Boundary *boundary = call->boundary;
  PyGILState_STATE gil;
  if (!callback_enter(thread, &gil)) return;
  if (patch_refresh()) signals_reclaim();
  if (!settings.light) {
    boundary->inspected = thread->inspected_since_backward = true;
    PyObject *result = callback("on_foreign_call", "sNNNN", origin.route, origin_as_python(call, origin),
                                arguments_as_python(&boundary->arguments),
                                PyBool_FromLong(boundary->arguments.incomplete), PyBool_FromLong(threads_busy(thread)));
    Py_XDECREF(result);
    PyObject *has_workspace = torch_layout.tensor_type ? callback("found_workspace", "()") : NULL;
    boundary->repeated = has_workspace && has_workspace != Py_None;
    if (has_workspace == Py_True) neighbours_note_workspace(&boundary->arguments);
    Py_XDECREF(has_workspace);
  }
  callback_leave(thread, gil);
}

static Span hash_window(const Boundary *boundary, const Argument *argument) {
  Span span = view_span(&argument->view);
  if (!boundary->inspected) span.end = LESSER(span.end, span.start + ROUTINE_HASH_BYTES);
  return span;
}

static bool overlaps_written_argument(const Arguments *arguments, const Argument *argument) {
  FOR_ARGUMENTS (other, arguments)
    if (!other->read_only && span_bytes(span_common(view_span(&other->view), view_span(&argument->view)))) return true;
  return false;
}

static bool has_changed(const Boundary *boundary, const Argument *argument) {
  return argument->hashed && argument_is_readable(argument) &&
         view_hash(&argument->view, hash_window(boundary, argument)) != argument->hash;
}

static void remember_contents(Boundary *boundary) {
  bool has_copy = false;
  FOR_ARGUMENTS (argument, &boundary->arguments)
    has_copy |= argument->block.block && argument->block.block->life.copy_state;
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    if (!argument_is_readable(argument)) continue;
    saved_seal(&argument->view);
    argument->hashed = has_copy || argument->read_only;
    if (!argument->hashed) continue;
    Span window = hash_window(boundary, argument);
    argument->hash = view_hash(&argument->view, window);
    if (argument->read_only && window.end < view_span(&argument->view).end)
      event_unchecked("undeclared-mutation far inside large arguments",
                      "past its first 256 KiB, an argument is compared only in a sample of the calls");
  }
}

static bool is_given_to_enclosing_operator(const Thread *thread, const Call *call, const View *view) {
  for (const Call *outer = thread->stack; outer < call; outer++) {
    if (outer->kind != CALL_FOREIGN || !outer->operator || !outer->boundary) continue;
    FOR_ARGUMENTS (given, &outer->boundary->arguments)
      if (view_equal(&given->view, view)) return true;
  }
  return false;
}

static void settle_declared(const Thread *thread, const Call *call, Argument *argument, const char *route) {
  /* These pass on only an array's address. */
  if (argument->route == ROUTE_ARRAY && (!strcmp(route, "ctypes") || !strcmp(route, "cffi")))
    argument->declared = false;
  if (!argument->declared) argument->declared = is_given_to_enclosing_operator(thread, call, &argument->view);
}

void boundary_before(Thread *thread, Call *call, Origin origin) {
  Boundary *boundary = call->boundary;
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    Block *block = argument->block.block;
    settle_declared(thread, call, argument, origin.route);
    if (!block) {
      heap_check(NULL, &argument->view);
      continue;
    }
    if (!argument->vague) block_describe(block, &argument->view);
    /* For a raw address, the line that took it says more than this one. */
    bool keep_site = argument->route == ROUTE_ADDRESS && block->life.exposed_by;
    block_expose(thread, block, keep_site ? block->life.exposed : call_site(call),
                 keep_site ? block->life.exposed_by : call->name);
    if (argument->route == ROUTE_ADDRESS) block->life.address_pending = false;
    call_add_block(call, block, !argument->read_only);
    block_check_if_live(argument->block, CANARY_ALL, DAMAGE_EARLIER);
    neighbours_note_handed(block, &argument->view);
    block->life.last_read = tick();
    thread->handed[mix_pointer(0, block) % HANDED_BLOCKS] = argument->block;
  }
  if (!boundary->arguments.count && !boundary->arguments.holders) return;
  if (!settings.light) foreign_flow_start(thread, call);
  if (sampling_is_due(call)) inspect(thread, call, origin);
  if (settings.light) return;
  boundary->margins = boundary->inspected ? 0 : margins_find(&boundary->arguments);
  boundary->origin = origin;
  writers_look(thread, &boundary->arguments);
  neighbours_remember(boundary);
  remember_contents(boundary);
}

static void check_results(Thread *thread, Call *call) {
  FOR_ARGUMENTS (result, &call->boundary->results) {
    if (result->route == ROUTE_ADDRESS) continue;
    if (result->broken) metadata_check_result(call, result);
    Block *block = block_if_live(result->block);
    if (!block) continue;
    block_describe(block, &result->view);
    block_check(block, CANARY_ALL, DAMAGE_IN_THIS_CALL);
    neighbours_note_handed(block, &result->view);
    if (!block->life.exposed_by) block_expose(thread, block, call_site(call), call->name);
  }
}

static void report_mutation(const Call *call, const Argument *argument) {
  Writers writers = writers_of(argument);
  if (writers == WRITERS_SEEN)
    return event_unchecked("undeclared-mutation of some arguments", "another thread was writing to the same storage");
  if (event_begin(writers == WRITERS_NONE ? "mutated-argument" : "mutated-argument:note", NULL)) {
    event_argument("argument", argument);
    json_text("name", operator_argument_name(call->operator, argument->position));
    event_block("block", argument->block.block);
    event_end();
  }
  verdict_warning();
}

static void check_contents(Thread *thread, Call *call) {
  Boundary *boundary = call->boundary;
  bool changed[MAX_ARGUMENTS];
  int changed_others = 0;
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    bool is_changed = changed[argument - boundary->arguments.items] = has_changed(boundary, argument);
    changed_others += is_changed && !(argument->block.block && argument->block.block->life.copy_state);
  }
  FOR_ARGUMENTS (argument, &boundary->arguments) {
    bool is_changed = changed[argument - boundary->arguments.items];
    bool is_undeclared =
        is_changed && argument->read_only && !overlaps_written_argument(&boundary->arguments, argument);
    if (is_undeclared) report_mutation(call, argument);
    if ((!is_undeclared || writers_of(argument) != WRITERS_NONE) && argument_is_readable(argument))
      saved_recheck(&argument->view, call_site(call), call->name);
    Block *block = block_if_live(argument->block);
    if (!block || !block->life.copy_state) continue;
    /* A kernel that delivers a result in another way may well use a copy as scratch space. */
    if (is_changed && boundary->no_result && !changed_others)
      copy_written(thread, call, block);
    else
      copy_read(block);
  }
}

void boundary_after(Thread *thread, Call *call) {
  Boundary *boundary = call->boundary;
  arena_close_guards();
  FOR_ARGUMENTS (argument, &boundary->arguments) block_check_if_live(argument->block, CANARY_ALL, DAMAGE_IN_THIS_CALL);
  /* torch's accessors refuse a released storage, with an error that says nothing of the cause. */
  FOR_ARGUMENTS (argument, &boundary->arguments)
    if (boundary->raised && argument->route == ROUTE_TENSOR && !view_fits(&argument->view))
      metadata_report(argument->storage, &argument->view, false, DEVICE_HOST);
  check_results(thread, call);
  /* It may have kept an address from an earlier call. Whatever another thread is using is that thread's to check. */
  for (int i = 0; i < RECENT_BLOCKS; i++)
    if (block_if_live(thread->recent[i]) && !threads_busy(thread))
      block_check_if_live(thread->recent[i], CANARY_NEAR, DAMAGE_IN_THIS_CALL);
  for (int i = 0; !boundary->arguments.count && i < HANDED_BLOCKS; i++)
    if (block_if_live(thread->handed[i]) && !threads_busy(thread))
      block_check_if_live(thread->handed[i], CANARY_NEAR, DAMAGE_IN_THIS_CALL);
  heap_settle(&boundary->withheld, call);
  if (settings.light) return;
  neighbours_compare(call);
  copies_may_be_read(thread, call);
  check_contents(thread, call);
  foreign_flow_end(thread, call);
  if (!boundary->margins || !margins_are_written(&boundary->arguments, boundary->margins)) return;
  /* An operator's arguments are gone by now, so its next call has to do. */
  if (boundary->origin.invocation && !boundary->raised)
    inspect(thread, call, boundary->origin);
  else
    sampling_request(boundary->key);
}
