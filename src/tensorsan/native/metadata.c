#include "metadata.h"

#include "boundary.h"
#include "device_api.h"
#include "events.h"
#include "verdict.h"

static struct {
  const void *storage;
  const Site *site;
} resizes[256];

/* An observer cannot keep an operator from running, so a storage that is too small gets a stand-in until it ends. */
static Lock stand_in_lock;
static struct {
  uint64_t call;
  void **word, *original, *scratch;
} stand_ins[16];
static atomic_int stand_in_count;

/* The thread that held the lock may not exist in a child. */
static void after_fork(void) { unlock(&stand_in_lock); }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

void metadata_note_resize(const void *storage, const Site *site) {
  resizes[mix_pointer(0, storage) % COUNT(resizes)] = (typeof(*resizes)){storage, site};
}

static void lend_scratch(const TensorImpl *tensor, const View *view) {
  const Call *call = call_top(thread_current());
  size_t needed = span_bytes((Span){view->base, view_span(view).end});
  void *scratch = needed > view->storage_bytes ? calloc(1, needed) : NULL,
       **word = storage_data(tensor_storage(tensor));
  lock(&stand_in_lock);
  bool lends = scratch && stand_in_count < (int)COUNT(stand_ins) && !view->storage_bytes;
  if (lends) stand_ins[stand_in_count++] = (typeof(*stand_ins)){call->serial, word, *word, scratch}, *word = scratch;
  unlock(&stand_in_lock);
  if (!lends) free(scratch);
}

void metadata_end_call(const Call *call) {
  if (!stand_in_count) return;
  lock(&stand_in_lock);
  for (int i = stand_in_count; i--;) {
    if (stand_ins[i].call != call->serial) continue;
    if (*stand_ins[i].word == stand_ins[i].scratch) *stand_ins[i].word = stand_ins[i].original;
    free(stand_ins[i].scratch);
    stand_ins[i] = stand_ins[--stand_in_count];
  }
  unlock(&stand_in_lock);
}

void metadata_report(const void *storage, const View *view, bool written, int index) {
  if (event_begin("metadata", NULL)) {
    __auto_type resize = resizes[mix_pointer(0, storage) % COUNT(resizes)];
    event_view("view", view);
    json_flag("written", written);
    if (index != DEVICE_HOST) json_number("device", index);
    if (resize.storage == storage) event_site("resized", resize.site);
    event_end();
  }
  verdict_error();
}

void metadata_report_input(const TensorImpl *tensor, const View *view, bool written) {
  metadata_report(tensor_storage(tensor), view, written, DEVICE_HOST);
  lend_scratch(tensor, view);
}

void metadata_check_result(const Call *call, const Argument *result) {
  FOR_ARGUMENTS (argument, &call->boundary->arguments)
    if (argument->broken && argument->view.base == result->view.base) return; /* It was like that already. */
  const Block *block = arena_find(result->view.base);
  bool dangles = block && block->state != BLOCK_LIVE && view_fits(&result->view);
  /* Releasing an argument's storage on purpose is a way to save memory. */
  if (!dangles && !result->view.storage_bytes && result->position >= 0 && view_numel(&result->view) >= 0) return;
  if (event_begin(dangles ? "dangling-result" : "metadata", NULL)) {
    event_view("view", &result->view);
    json_flag("result", true);
    event_block("block", block);
    event_end();
  }
  verdict_error();
}
