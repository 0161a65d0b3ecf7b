#include "saved.h"

#include "abi.h"
#include "copies.h"
#include "device.h"
#include "events.h"
#include "operators.h"
#include "patch.h"
#include "verdict.h"

#define RECORDS 4096
#define BUCKETS 4096
#define LONGEST_CHAIN 16
#define HASH_BYTES (4 * MIB) /* Of a larger tensor, this much is hashed, */
#define STRIPES 64           /* in this many parts from its first byte to its last. */

typedef struct {
  uint64_t id, older; /* Ids only grow, so a link to a record that was overwritten is seen to be stale. */
  View view;
  BlockRef block;
  const void *counter;
  uint32_t version;
  const Thread *thread;
  uint64_t first_sequence, last_sequence; /* Autograd's next node number at the first and the last save. */
  bool sealed, done;
  uint64_t hash;
  const Site *saved_at, *changed_at;
  const char *changed_by;
  int device;
} Record;

atomic_bool saved_shared_with_numpy;
void *saved_real_unpack;

static Lock saved_lock;
static Record records[RECORDS];
static uint64_t newest[BUCKETS], last_id;
static uint64_t (*next_sequence)(void);
static bool (*keeps_graph)(void);

void saved_after_fork(void) { unlock(&saved_lock); }

static uint64_t *bucket_of(const char *base) { return &newest[mix_pointer(0, base) % BUCKETS]; }
static Record *record_with(uint64_t id) { return id && records[id % RECORDS].id == id ? &records[id % RECORDS] : NULL; }

static bool is_open(const Record *record) {
  return !record->done && (!record->block.block || block_if_live(record->block));
}

/* The open records in a view's storage, newest first. Needs the lock. */
static int records_in(const View *view, Record **found) {
  uint64_t *bucket = bucket_of(view->base);
  while (record_with(*bucket) && !is_open(record_with(*bucket))) *bucket = record_with(*bucket)->older;
  int count = 0, steps = 0;
  for (Record *record = record_with(*bucket); record && steps++ < LONGEST_CHAIN; record = record_with(record->older))
    if (is_open(record) && record->view.base == view->base && record->view.storage_bytes <= view->storage_bytes)
      found[count++] = record;
  if (!record_with(*bucket)) *bucket = 0;
  return count;
}

/* Whether `records_in` stopped before the oldest save. */
static bool chain_is_cut(const View *view) {
  uint64_t id = *bucket_of(view->base);
  for (int steps = 0; steps < LONGEST_CHAIN && record_with(id); steps++) id = record_with(id)->older;
  return id;
}

static uint64_t hash_of(const Record *record) {
  if (record->device != DEVICE_HOST) return device->digest(&record->view);
  Span span = view_span(&record->view);
  if (span_bytes(span) <= HASH_BYTES) return view_hash(&record->view, span);
  uint64_t hash = 0;
  for (size_t i = 0, width = HASH_BYTES / STRIPES; i < STRIPES; i++) {
    char *start = span.start + (span_bytes(span) - width) * i / (STRIPES - 1);
    hash = mix(hash, view_hash(&record->view, (Span){start, start + width}));
  }
  return hash;
}

static void seal(Record *record) {
  if (!record->sealed) record->hash = hash_of(record), record->sealed = true;
}

static bool overlaps(const Record *record, const View *view) {
  return span_bytes(span_common(view_span(&record->view), view_span(view)));
}

static bool seal_unless_counted_by(const View *view, const void *counter) {
  if (!*bucket_of(view->base)) return false;
  Record *found[LONGEST_CHAIN];
  bool any = false;
  lock(&saved_lock);
  for (int i = records_in(view, found); i--;)
    if (found[i]->counter != counter && overlaps(found[i], view)) seal(found[i]), any = true;
  unlock(&saved_lock);
  return any;
}

bool saved_seal(const View *view) { return seal_unless_counted_by(view, view); }
bool saved_seal_if_hidden(const TensorImpl *tensor, const View *view) {
  return seal_unless_counted_by(view, tensor_counter(tensor));
}

bool saved_is_hidden_from(const TensorImpl *tensor, const View *view) {
  if (!*bucket_of(view->base)) return false;
  Record *found[LONGEST_CHAIN];
  bool any = false;
  lock(&saved_lock);
  for (int i = records_in(view, found); i--;)
    any |= found[i]->counter != tensor_counter(tensor) && !found[i]->changed_at && overlaps(found[i], view);
  unlock(&saved_lock);
  return any;
}

void saved_forget(const void *storage) {
  if (!*bucket_of(storage)) return;
  Record *found[LONGEST_CHAIN];
  lock(&saved_lock);
  for (int i = records_in(&(View){.base = (char *)storage, .storage_bytes = SIZE_MAX}, found); i--;)
    found[i]->done = true;
  unlock(&saved_lock);
}

void saved_recheck(const View *view, const Site *site, const char *writer) {
  if (!*bucket_of(view->base)) return;
  Record *found[LONGEST_CHAIN];
  lock(&saved_lock);
  for (int i = records_in(view, found); i--;)
    if (found[i]->sealed && !found[i]->changed_at && overlaps(found[i], view) && hash_of(found[i]) != found[i]->hash)
      found[i]->changed_at = site, found[i]->changed_by = writer;
  unlock(&saved_lock);
}

static bool read_anywhere(const TensorImpl *tensor, View *view, int *index) {
  return (*index = device_read(tensor, view)) != DEVICE_HOST || tensor_read(tensor, view) == TENSOR_PLAIN;
}

static void note_saved(const void *variable) {
  Thread *thread = thread_current();
  const TensorImpl *tensor = *(TensorImpl *const *)variable;
  View view;
  int index;
  if (!thread || thread->muted || !read_anywhere(tensor, &view, &index) || !view_fits(&view) || view_numel(&view) <= 0)
    return;
  Block *block = arena_find_live(view.base);
  if (block) copy_read(block);
  Frame frame = frame_current();
  Call *call = call_running(thread, frame);
  if ((call && call->operator && call->operator->flags & OPERATOR_CHANGES_SAVED) || (!block && arena_find(view.base)))
    return;
  const Site *site = call ? call_site(call) : site_of_user(frame);

  lock(&saved_lock);
  uint64_t *bucket = bucket_of(view.base);
  Record *record = record_with(*bucket);
  if (!record || !is_open(record) || record->sealed || record->thread != thread ||
      record->counter != tensor_counter(tensor) || record->version != tensor_version(tensor) ||
      !view_equal(&record->view, &view)) {
    record = &records[++last_id % RECORDS];
    *record = (Record){last_id,
                       *bucket,
                       view,
                       block_ref(block),
                       tensor_counter(tensor),
                       tensor_version(tensor),
                       thread,
                       next_sequence(),
                       .saved_at = site,
                       .device = index};
    *bucket = last_id;
  }
  record->last_sequence = next_sequence();
  if (block && block->life.shared_with_numpy) seal(record), saved_shared_with_numpy = true; /* NumPy gives no notice. */
  unlock(&saved_lock);
}

static void report(const Record *record, const Block *block) {
  /* A change that nobody was seen to make can only have come through an address that is out. */
  const Site *culprit = record->changed_at;
  if (!culprit && block) culprit = block->life.exposed ? block->life.exposed : block->life.lent_at;
  if (!culprit) return;
  if (event_begin("mutated-saved", culprit)) {
    event_view("view", &record->view);
    json_text("writer", record->changed_by);
    if (record->device != DEVICE_HOST) json_number("device", record->device);
    json_flag("unseen", !record->changed_at);
    event_site("saved", record->saved_at);
    event_block("block", block);
    event_end();
  }
  verdict_warning();
}

/* A device may be busy now. There, only the changes that a call was seen to make count. */
static bool has_changed(const Record *record) {
  return record->device == DEVICE_HOST ? hash_of(record) != record->hash : record->changed_at != NULL;
}

void saved_unpacking(const void *variable) {
  Thread *thread = thread_if_known();
  const Call *node = thread && !thread->muted ? call_enclosing(thread, CALL_NODE) : NULL;
  const TensorImpl *tensor = *(TensorImpl *const *)variable;
  View view;
  int index;
  if (!node || !read_anywhere(tensor, &view, &index) || !*bucket_of(view.base) || !view_fits(&view)) return;
  Record *found[LONGEST_CHAIN], *own = NULL, changed = {0};
  lock(&saved_lock);
  /* This node's save is the first one after the node got its number. */
  for (int i = records_in(&view, found); i-- && !own;)
    if (found[i]->last_sequence > (uint64_t)node->sequence && found[i]->counter == tensor_counter(tensor) &&
        view_equal(&found[i]->view, &view))
      own = found[i];
  /* Its own may be out of reach, and a later save may have seen other values, as gradcheck's do. */
  if (own && own->first_sequence > (uint64_t)node->sequence + 1 && chain_is_cut(&view)) own = NULL;
  /* If the version has moved, autograd raises its own error. */
  if (own && own->sealed && own->version == tensor_version(tensor) && has_changed(own)) changed = *own;
  if (own && own->first_sequence <= (uint64_t)node->sequence + 1 && !(keeps_graph && keeps_graph())) own->done = true;
  unlock(&saved_lock);
  if (changed.id) report(&changed, changed.block.block);
}

static void (*real_save)(void *, const void *, bool, bool), (*real_save_optional)(void *, const void *, bool, bool);

static void save(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  real_save(variable, tensor, is_output, is_in_place_on_view);
  note_saved(variable);
}

/* Depending on the build, this constructor calls the other one through its import, or has it inlined. */
static void save_optional(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  uint64_t before = last_id;
  real_save_optional(variable, tensor, is_output, is_in_place_on_view);
  if (last_id == before) note_saved(variable);
}

bool saved_install(void) {
  static Import imports[] = {
      {"_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb", save, (void **)&real_save, NULL, 0},
      {"_ZNK5torch8autograd13SavedVariable6unpackE*", abi_unpack, &saved_real_unpack, NULL, 0},
      {"_ZN5torch8autograd13SavedVariableC1ERKSt8optionalIN2at6TensorEEbb", save_optional, (void **)&real_save_optional,
       NULL, 0},
  };
  keeps_graph = patch_symbol("libtorch_cpu.so", "_ZN5torch8autograd33get_current_graph_task_keep_graphEv");
  if (!(next_sequence = patch_symbol("libtorch_cpu.so", "_ZN2at15sequence_number4peekEv"))) return false;
  patch_imports(imports, COUNT(imports));
  return imports[0].patched && imports[1].patched;
}
