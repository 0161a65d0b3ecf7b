#include "copies.h"

#include "blocks.h"
#include "events.h"
#include "verdict.h"

/* The writes whose copies have been read at least once. Such a line is known to want its copy as a value. */
static const Site *_Atomic useful_writes[1024];
#define USEFUL_SLOT(site) useful_writes[mix_pointer(0, site) % COUNT(useful_writes)]

void copy_read(Block *copy) {
  if (copy->life.copy_state == COPY_WRITTEN) USEFUL_SLOT(copy->life.copy.writer) = copy->life.copy.writer;
  copy->life.copy_state = COPY_NONE;
}

void copy_made(const Call *call, Block *copy, BlockRef source, bool seems_a_view) {
  Life *life = &copy->life;
  life->copy.seems_a_view = seems_a_view;
  life->copy.source = source;
  life->copy.maker = site_at(call->frame);
  life->copy.caller = site_at(frame_caller(call->frame));
  life->copy_state = life->copy.maker ? COPY_UNREAD : COPY_NONE;
}

void copy_written(Thread *thread, Call *call, Block *copy) {
  Life *life = &copy->life;
  life->copy_state = COPY_WRITTEN;
  life->copy.writer = site_at(call->frame);
  life->copy.culprit = call_site(call);
  life->copy.written_by = call_outermost(thread, call->frame)->name;
  life->copy.written_at = tick();
  life->copy.written_in = call->serial;
}

void copies_may_be_read(Thread *thread, const Call *call) {
  for (int i = 0; i < RECENT_BLOCKS; i++) {
    Block *block = block_if_live(thread->recent[i]);
    if (block && block->life.copy_state == COPY_WRITTEN && block->life.copy.written_in != call->serial)
      copy_read(block);
  }
}

static void report(const Block *copy, const Site *freed, bool is_temporary) {
  const Life *life = &copy->life;
  const Thread *thread = thread_if_known();
  if (event_begin(is_temporary ? "lost-write" : "lost-write:named", life->copy.culprit)) {
    if (thread && copy == &thread->device_copy) json_number("device", thread->device_of_copy);
    event_block("block", copy);
    json_text("writer", life->copy.written_by);
    json_flag("direct", life->copy.writer == life->copy.culprit);
    event_site("freed", freed);
    event_end();
  }
  verdict_warning();
}

/* `y = x[i].mul_(2)` treats the copy as a value, on purpose. Writing to it in a later line treats it as a view. */
static bool is_taken_for_a_view(const Life *life) {
  if (!life->copy.seems_a_view ||
      (life->copy.writer == life->copy.culprit && USEFUL_SLOT(life->copy.writer) == life->copy.writer))
    return false;
  /* NumPy reads unseen, so a copy that it shares is judged only if it dies at once. */
  return !life->shared_with_numpy && life->copy.maker->owner == OWNER_USER &&
         !site_same_line(life->copy.maker, life->copy.writer);
}

/* With the original gone, nobody can be waiting for the change, unless they have looked for it already. */
static bool is_original_wanted(const Life *life) {
  BlockRef source = life->copy.source;
  if (!source.block || block_if_live(source)) return true;
  return source.block->generation == source.generation && source.block->life.last_read > life->copy.written_at;
}

/* Made, written and dropped in one statement, with no call in between that could have had a use for it. */
static bool is_temporary(const Thread *thread, const Life *life, const Site *here) {
  const Site *writer = life->copy.writer;
  bool is_torchs_helper = writer && writer->owner == OWNER_RUNTIME && site_same_line(here, life->copy.culprit);
  return site_same_line(here, life->copy.maker) && thread->last_ended <= life->copy.written_in &&
         (site_same_line(here, writer) || (is_torchs_helper && life->copy.seems_a_view));
}

void copy_freed(Thread *thread, const Block *copy) {
  const Life *life = &copy->life;
  Frame frame = frame_current();
  const Site *here = site_at(frame);
  if (!thread || !here || !is_original_wanted(life)) return;
  /* A copy that was returned or stored and then ignored is an unused result, and no mistake. */
  bool stayed_local = here->code == life->copy.maker->code || here == life->copy.caller;
  if (is_temporary(thread, life, here))
    report(copy, site_of_user(frame), true);
  else if (stayed_local && is_taken_for_a_view(life))
    report(copy, site_of_user(frame), false);
}

void copy_outlived_program(const Block *copy) {
  const Life *life = &copy->life;
  const Block *source = block_if_live(life->copy.source);
  bool is_global = !strcmp(life->copy.maker->function, "<module>");
  if (is_global && is_taken_for_a_view(life) && source && source->life.last_read > life->copy.written_at)
    report(copy, NULL, false);
}

void copy_made_on_device(Thread *thread, Call *call, const View *view, int device) {
  Block *copy = &thread->device_copy;
  *copy = (Block){
      .data = view->base, .size = view->storage_bytes, .life = {.made = call_site(call), .made_by = call->name}};
  thread->device_of_copy = device;
  block_describe(copy, view);
  copy_made(call, copy, (BlockRef){0}, false);
}

void copy_written_on_device(Thread *thread, Call *call, const View *view) {
  Block *copy = &thread->device_copy;
  if (copy->life.copy_state && copy->data == view->base) copy_written(thread, call, copy);
}

void copy_freed_on_device(const void *address) {
  Thread *thread = thread_if_known();
  if (!thread || thread->device_copy.data != address) return;
  if (thread->device_copy.life.copy_state == COPY_WRITTEN) copy_freed(thread, &thread->device_copy);
  thread->device_copy.life.copy_state = COPY_NONE;
}
