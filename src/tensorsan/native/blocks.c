#include "blocks.h"

#include "copies.h"
#include "events.h"
#include "quarantine.h"
#include "verdict.h"

#define LARGEST_FILLED (64 * MIB)

static void say_what_is_given_up(const Block *block) {
  if (!block && arena_is_full())
    event_unchecked("some tensors", "more were alive at once than the guarding allocator has room for");
  else if (block && block->fence == FENCE_NONE)
    event_unchecked("reads, far writes and use after free on some tensors",
                    "more were alive than vm.max_map_count allows guard pages for, and this kernel has no "
                    "MADV_GUARD_INSTALL (Linux 6.13); canaries still show small overruns");
}

Block *block_make(size_t size, size_t alignment, bool from_numpy) {
  Thread *thread = thread_current();
  Block *block = thread && size && !settings.asleep ? arena_allocate(size, settings.exact ? 1 : alignment) : NULL;
  say_what_is_given_up(block);
  if (!block) return NULL;
  if (settings.at_start) block->data = block->body.start;
  /* What a kernel leaves unwritten must not differ between repeats by chance. */
  if (settings.filler && size <= LARGEST_FILLED)
    memset(block->data, settings.filler, size), block->zeroed = false;
  else if (settings.sandboxed)
    arena_zero(block);
  Frame frame = frame_current();
  Call *call = call_running(thread, frame), *outermost = call_outermost(thread, frame);
  Life *life = &block->life;
  life->from_numpy = from_numpy;
  life->seen_by_torch = !from_numpy;
  life->made = call ? call_site(call) : site_of_user(frame);
  if (call) {
    life->made_in = outermost->serial;
    life->made_by = outermost->name;
    /* An extension can keep the address of anything that it makes. */
    if (outermost->kind == CALL_FOREIGN) block_expose(thread, block, life->made, outermost->name);
  } else if (settings.light && frame) { /* With no observer, this is all that tells a faulting worker its owner. */
    thread->state = PyGILState_GetThisThreadState();
    thread->active_at = tick();
  }
  return block;
}

void block_free(Block *block) {
  Life *life = &block->life;
  Thread *thread = thread_if_known();
  bool exposed = life->exposed_by;
  Call *call = thread && thread->depth ? call_outermost(thread, frame_current()) : NULL;
  block_check(block, exposed || life->from_numpy ? CANARY_ALL : CANARY_NEAR,
              call && life->made_in == call->serial ? DAMAGE_IN_THIS_CALL : DAMAGE_EARLIER);
  if (life->copy_state == COPY_WRITTEN) copy_freed(thread, block);
  if (exposed) {
    life->freed = site_of_user(frame_current());
    life->freed_by = call ? call->name : NULL;
  }
  arena_free(block, exposed && quarantine_wants(block, call && call->kind != CALL_FOREIGN));
}

void block_describe(Block *block, const View *view) {
  Life *life = &block->life;
  size_t elements = block->size / view->dtype->itemsize;
  if (life->dtype || elements * view->dtype->itemsize != block->size) return;
  bool is_whole = (size_t)view_numel(view) == elements;
  life->ndim = is_whole ? (uint8_t)view->ndim : 1;
  memcpy(life->shape, view->sizes, sizeof life->shape);
  if (!is_whole) life->shape[0] = (int64_t)elements;
  life->dtype = view->dtype;
}

void block_expose(Thread *thread, Block *block, const Site *site, const char *how) {
  block->life.exposed = site;
  block->life.exposed_by = how;
  for (int i = 0; i < RECENT_BLOCKS; i++)
    if (block_if_live(thread->recent[i]) == block) return;
  thread->recent[thread->recent_count++ % RECENT_BLOCKS] = block_ref(block);
}

static void report_damage(const Block *block, Span damage, DamageTime when) {
  const Life *life = &block->life;
  /* Whoever did it is gone. The best lead is the line that gave the address away. */
  if (event_begin("canary", when == DAMAGE_IN_THIS_CALL ? NULL : life->exposed ? life->exposed : life->made)) {
    json_address("address", damage.start);
    json_number("bytes", (int64_t)span_bytes(damage));
    json_flag("late", when == DAMAGE_EARLIER);
    event_block("block", block);
    event_end();
  }
  verdict_error();
}

void block_check(Block *block, size_t reach, DamageTime when) {
  Span damage = settings.sandboxed ? (Span){0} : arena_take_damage(block, reach);
  if (damage.start) report_damage(block, damage, when);
}

void block_check_if_live(BlockRef ref, size_t reach, DamageTime when) {
  if (settings.sandboxed || !block_if_live(ref)) return;
  Block copy;
  Span damage = arena_take_damage_if_live(ref, reach, &copy);
  if (damage.start) report_damage(&copy, damage, when);
}

void block_report_overreach(const Block *block, const View *view, bool written) {
  if (view_span(view).end > block->body.end) return; /* The fault to come has more to tell. */
  if (event_begin("overreach", NULL)) {
    event_view("view", view);
    json_flag("write", written);
    event_block("block", block);
    event_end();
  }
  verdict_error();
}

void blocks_check_all(void) {
  Block *block;
  for (size_t i = 0; (block = arena_block(i)); i++) {
    block_check_if_live(block_ref(block), CANARY_ALL, DAMAGE_EARLIER); /* Daemon threads are still running. */
    if (block->state == BLOCK_LIVE && block->life.copy_state == COPY_WRITTEN) copy_outlived_program(block);
  }
}
