#include "detect/mutation/versions.h"

#include "base/process.h"
#include "context/forward.h"
#include "detect/mutation/saves.h"
#include "log/events.h"
#include "log/refusals.h"

#define LONGEST_SEARCH 64

/* The first change to a version counter after a save. `saves_lock` guards them. */
typedef struct {
  const void *counter;
  uint32_t version;
  uint64_t last_sequence;
  const Site *saved_at;
  Place changed;
  const Site *package_frames[PACKAGE_FRAMES];
  int package_frame_count;
} Change;

static Change changes[4096];
static RefusalCounts counts;

void versions_note_write(Thread *thread, Call *call, const Operand *written) {
  const void *counter = tensor_counter(written->tensor);
  lock(&saves_lock);
  Save *save = saves_next(written->view.base, NULL);
  for (int left = LONGEST_SEARCH; save && save->counter != counter; left--)
    save = left ? saves_next(written->view.base, save) : NULL;
  if (save && save->version == tensor_version(written->tensor)) {
    Change *change = SLOT(changes, counter);
    *change = (Change){counter,
                       save->version,
                       save->last_sequence,
                       save->saved_at,
                       call_place(call_outermost(thread, call->frame) ?: call),
                       .package_frame_count = 0};
    change->package_frame_count = sites_of_packages(call->frame, change->package_frames, PACKAGE_FRAMES);
  }
  unlock(&saves_lock);
}

void versions_check(const Call *node, const TensorImpl *tensor) {
  const void *counter = tensor ? tensor_counter(tensor) : NULL;
  const Change *slot = SLOT(changes, counter);
  if (!counter || __atomic_load_n(&slot->counter, __ATOMIC_RELAXED) != counter || is_sandboxed) return;
  View view;
  int device;
  if (tensor_read_anywhere(tensor, &view, &device) != TENSOR_PLAIN) return;
  lock(&saves_lock);
  Change change = *slot;
  unlock(&saves_lock);
  bool is_earlier = (uint64_t)node->sequence < change.last_sequence;
  if (change.counter != counter || !is_earlier || change.version == tensor_version(tensor)) return;
  RefusalCount *line = refusals_here(&counts);
  if (line->count > REFUSALS_PER_LINE) return;
  uint64_t number = ++line->count;
  CauseRecord cause = {
      .is_set = true, .package_frames = {change.package_frames, change.package_frame_count}, .step = steps_so_far()};
  LOG_EVENT(RefusedSaveEvent, number, .culprit = change.changed.site, .is_unexplained = number > REFUSALS_PER_LINE,
            .device = gpu_of(device), .view = &view, .writer = change.changed.call, .cause = cause,
            .saved = forward_site(node->sequence) ?: change.saved_at);
}
