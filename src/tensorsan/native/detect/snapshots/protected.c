#include "detect/snapshots/protected.h"

#include "base/process.h"
#include "call/device.h"
#include "call/overlaps.h"
#include "detect/detector.h"
#include "log/verdict.h"

typedef struct Protected {
  struct Protected *next;
  uint64_t number, digest;
  View view;
  int device;
  const void *storage;
  BlockRef block;
  const Site *site;
} Protected;

/* A device's digest waits, so this is no spin lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Protected *_Atomic all;
static bool is_forgiving;

AFTER_FORK { mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

uint64_t protected_add(const Operand *tensor) {
  static _Atomic uint64_t numbers;
  uint64_t digest = device_digest(&tensor->view, tensor->device), number = ++numbers;
  Protected *added = digest ? malloc(sizeof *added) : NULL;
  if (!added) return 0;
  *added =
      (Protected){NULL, number, digest, tensor->view, tensor->device, tensor->storage, tensor->block, site_current()};
  pthread_mutex_lock(&mutex);
  added->next = all;
  all = added;
  detectors_refresh();
  pthread_mutex_unlock(&mutex);
  return number;
}

/* `writer` is NULL for a change that has come about unseen. */
static void compare(Protected *kept, const char *writer) {
  const void *storage = kept->storage;
  if ((kept->block.block && !block_if_live(kept->block)) || *storage_data(storage) != kept->view.base ||
      FIELD_AT(size_t, storage, storage_bytes) < kept->view.storage_bytes)
    return unchecked("a tensor of protect()", "its storage has moved to other memory");
  uint64_t digest = device_digest(&kept->view, kept->device);
  if (!digest || digest == kept->digest) return;
  kept->digest = digest;
  if (is_forgiving) return;
  const Block *block = block_if_live(kept->block);
  const Site *escaped = block ? block->allocation.escaped.site : NULL;
  REPORT(SnapshotEvent, .sharing = SHARING_PROTECTED, .culprit = writer ? NULL : escaped ?: kept->site,
         .device = gpu_of(kept->device), .view = &kept->view, .kept = kept->site, .writer = writer,
         .block = block_record(block));
}

/* Whether something that is no operator may have the means to write to it. */
static bool is_exposed(const Protected *kept) {
  const Block *block = kept->block.block;
  return !block || block->allocation.escape || block_is_seen_by_numpy(block) || block->reach.has_unseen_writers;
}

static bool is_written_by(const Protected *kept, const Call *call) {
  if (call_is_foreign(call) && is_exposed(kept)) return true;
  FOR_OPERANDS (operand, &call->inputs) {
    /* Native code may reach past the view that it is given. */
    bool reaches = call->kind == CALL_OPERATOR
                       ? operand->may_write && views_may_share_bytes(&operand->view, &kept->view)
                       : spans_meet(view_storage(&operand->view), view_span(&kept->view));
    if (reaches && operand->device == kept->device) return true;
  }
  return false;
}

static void compare_written(const Call *call, const char *writer) {
  if (!all || is_sandboxed) return;
  pthread_mutex_lock(&mutex);
  for (Protected *kept = all; kept; kept = kept->next)
    if (call ? is_written_by(kept, call) : kept->device == DEVICE_HOST && is_exposed(kept)) compare(kept, writer);
  pthread_mutex_unlock(&mutex);
}

void protected_release(uint64_t number, bool checks) {
  pthread_mutex_lock(&mutex);
  Protected *before = NULL, *kept = all;
  for (; kept && kept->number != number; kept = kept->next) before = kept;
  if (kept && checks) compare(kept, NULL);
  if (kept && before) before->next = kept->next;
  if (kept && !before) all = kept->next;
  pthread_mutex_unlock(&mutex);
  free(kept);
}

void protected_check_all(void) {
  pthread_mutex_lock(&mutex);
  for (Protected *kept = all; kept; kept = kept->next) compare(kept, NULL);
  pthread_mutex_unlock(&mutex);
}

void protected_before_array_write(void) { compare_written(NULL, NULL); }
void protected_after_array_write(const char *writer) { compare_written(NULL, writer); }

/* Compared before as well, so that an earlier change is not blamed on this call. */
static void before_call(Thread *thread UNUSED, Call *call) { compare_written(call, NULL); }
static void after_call(Thread *thread UNUSED, Call *call) { compare_written(call, call->name); }
static void before_operator(Thread *thread, Call *call, Values inputs UNUSED) { before_call(thread, call); }
static void after_operator(Thread *thread, Call *call, Values outputs UNUSED) { after_call(thread, call); }

/* The pattern has just been taken out of them, or nothing was watched. */
static void on_gap(void) {
  pthread_mutex_lock(&mutex);
  is_forgiving = true;
  for (Protected *kept = all; kept; kept = kept->next) compare(kept, NULL);
  is_forgiving = false;
  pthread_mutex_unlock(&mutex);
}

static bool is_wanted(void) { return all; }

DETECTOR(.order = ORDER_LAST + 4, .is_wanted = is_wanted, .in_light_mode = true, .before_operator = before_operator,
         .after_operator = after_operator, .before_foreign = before_call, .after_foreign = after_call,
         .before_generated = before_call, .after_generated = after_call, .on_gap = on_gap);
