#include "blocks.h"

#include "copies.h"
#include "events.h"
#include "poison.h"
#include "quarantine.h"
#include "verdict.h"

#define LARGEST_FILLED (64 * MIB)
/* Small blocks have a page each until they take CROWD_BYTES. From then on, an operator on a line may have
 * BLOCKS_PER_MAKER more, up to MOST_SMALL_BYTES in all. So a hoard is packed, and the rest of the program is not. */
#define CROWD_BYTES (32 * MIB)
#define MOST_SMALL_BYTES (256 * MIB)
#define BLOCKS_PER_MAKER 1024

static _Atomic uint32_t held_by_maker[4096];
Thread *_Atomic blocks_onlooker;

static uint16_t maker_of(const Birth *birth) {
  uint64_t hash = mix_text(site_number(birth->made), birth->made_by ? birth->made_by : "");
  return (uint16_t)(1 + hash % (COUNT(held_by_maker) - 1));
}

/* A record takes more memory than a scalar, so torch's and NumPy's own operators do without it. */
static bool may_adopt(void) {
  Thread *thread = thread_if_known();
  const Call *call = thread ? call_running(thread, frame_current()) : NULL;
  if (call && call_is_foreign(call)) return true;
  return (!call || call->kind == CALL_QUIET) && !(thread && thread == blocks_onlooker);
}

static char *pack(Request request, const Birth *birth) {
  char *data = arena_pack(request, birth);
  if (!data) return NULL;
  arena_may_adopt = may_adopt;
  event_unchecked("some small tensors, but for short overruns",
                  "too many were alive to give each a page, so they have only canaries between them");
  return data;
}

static Block *allocate(Request request, const Birth *birth) {
  size_t crowd = arena_small_blocks() * page_size;
  bool is_rationed = crowd >= CROWD_BYTES && arena_is_small(request.size) && !settings.exact && !settings.sandboxed;
  uint16_t maker = is_rationed ? maker_of(birth) : 0;
  if (maker && (held_by_maker[maker] >= BLOCKS_PER_MAKER || crowd >= MOST_SMALL_BYTES)) return NULL;
  Block *block = arena_allocate(request);
  if (!block) return NULL;
  if ((block->maker = maker)) held_by_maker[maker]++;
  if (block->fence == FENCE_NONE)
    event_unchecked("reads, far writes and use after free on some tensors",
                    "more were alive than vm.max_map_count allows guard pages for, and MADV_GUARD_INSTALL "
                    "(Linux 6.13) is not available; canaries still show small overruns");
  if (settings.at_start) block->data = block->body.start;
  /* What a kernel leaves unwritten must not differ between repeats by chance. */
  if (settings.filler && request.size <= LARGEST_FILLED)
    memset(block->data, settings.filler, request.size), block->zeroed = false;
  else if (settings.sandboxed)
    arena_zero(block);
  return block;
}

void *block_make(Request request, Purpose purpose) {
  Thread *thread = thread_current();
  if (!thread || !request.size || settings.asleep) return NULL;
  if (settings.exact) request.alignment = 1, request.offset = 0;
  Frame frame = frame_current();
  Call *call = call_running(thread, frame), *outermost = call ? call_outermost(thread, frame) : NULL;
  Birth birth = {call ? call_site(call) : site_of_user(frame), call ? outermost->name : NULL, purpose != FOR_TORCH};
  /* An extension can keep the address of anything that it makes. */
  bool is_exposed = call && outermost->kind == CALL_FOREIGN;
  if (!call && settings.light && frame) { /* With no observer, this is all that tells a faulting worker its owner. */
    thread->state = PyGILState_GetThisThreadState();
    thread->active_at = tick();
  }
  quarantine_note_allocation(request.size);

  Block *block = allocate(request, &birth);
  if (!block) {
    char *data = pack(request, &birth);
    if (data && purpose == FOR_NUMPY_ZEROED) memset(data, 0, request.size);
    if (!data || !is_exposed || !(block = arena_adopt(data))) return data;
  } else if (purpose == FOR_NUMPY_ZEROED) {
    arena_zero(block);
  }
  block_set_birth(block, &birth);
  if (call) {
    block->life.made_in = outermost->serial;
    thread->last_made_in = GREATER(thread->last_made_in, outermost->serial);
  }
  if (is_exposed) block_expose(thread, block, birth.made, birth.made_by);
  return block->data;
}

Block *block_of(void *data) {
  Block *block = arena_find(data);
  if (!block) block = arena_adopt(data);
  return block && block->data == data && block->state == BLOCK_LIVE ? block : NULL;
}

void block_report_bad_free(void *data) {
  const Block *block = arena_find(data);
  if (event_begin("bad-free", NULL)) {
    event_block("block", block && block->data == data ? block : NULL);
    event_end();
  }
  verdict_error();
}

void block_free(Block *block) {
  Life *life = &block->life;
  Thread *thread = thread_if_known();
  bool exposed = life->exposed_by;
  Call *call = thread && thread->depth ? call_outermost(thread, frame_current()) : NULL;
  block_check(block, exposed || life->from_numpy ? CANARY_ALL : CANARY_NEAR,
              call && life->made_in == call->serial ? DAMAGE_IN_THIS_CALL : DAMAGE_EARLIER);
  if (life->poisoned_as || life->shadow) poison_release(block);
  if (life->copy_state == COPY_WRITTEN) copy_freed(thread, block);
  if (exposed) {
    life->freed = site_of_user(frame_current());
    life->freed_by = call ? call->name : NULL;
  }
  if (block->maker) held_by_maker[block->maker]--;
  bool was_moved = call && call->kind != CALL_FOREIGN;
  arena_free(block, exposed && block->fence != FENCE_NONE && quarantine_wants(block, was_moved));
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
  /* The fault to come has more to tell. */
  if (view_span(view).end > block->body.end && block->fence != FENCE_NONE) return;
  if (event_begin("overreach", NULL)) {
    event_view("view", view);
    json_flag("write", written);
    event_block("block", block);
    event_end();
  }
  verdict_error();
}

void blocks_check_all(void) {
  arena_adopt_damaged();
  Block *block;
  for (size_t i = 0; (block = arena_block(i)); i++) {
    block_check_if_live(block_ref(block), CANARY_ALL, DAMAGE_EARLIER); /* Daemon threads are still running. */
    if (block->state == BLOCK_LIVE && block->life.copy_state == COPY_WRITTEN) copy_outlived_program(block);
  }
}
