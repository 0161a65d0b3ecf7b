#include "events.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "forward.h"

#define COUNT_AT 9
#define COUNT_WIDTH 12
#define RECORD_START "{\"count\":           1"
#define TIMES_BLANKS "               "
#define MAX_FRAMES 40

typedef struct {
  uint64_t key, count, call;
  off_t offset;
} Seen;

typedef struct {
  _Atomic uint64_t key, *times;
} Gap;

static Gap gaps[2048];
static size_t gap_count;
static uint64_t log_number;
static Lock event_lock;
static char log_path[PATH_MAX];
static int pipe_descriptor = -1;
static Seen seen[4096], *current;

void events_open(const char *path) {
  strncpy(log_path, path, sizeof log_path - 1);
  log_number++;
}

void events_redirect(int descriptor) { pipe_descriptor = descriptor; }

void events_close_pipe(void) {
  if (pipe_descriptor >= 0) close(pipe_descriptor);
}

void events_after_fork(void) {
  unlock(&event_lock);
  if (current) memset(seen, 0, sizeof seen); /* The counts in the log are the parent's to keep. */
  current = NULL;
}

void events_forget(void) {
  lock(&event_lock);
  memset(seen, 0, sizeof seen);
  unlock(&event_lock);
}

/* The log is opened for each write, because programs close descriptors that they do not know. */
static off_t append(const char *line, size_t length) {
  int file = pipe_descriptor >= 0 ? pipe_descriptor : open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
  bool written = file >= 0 && length && write(file, line, length) == (ssize_t)length;
  off_t end = written ? lseek(file, 0, SEEK_CUR) : -1;
  if (file >= 0 && file != pipe_descriptor) close(file);
  if (!written) {
    static const char sorry[] = "tensorsan: could not write to its log, so this is missing from the report:\n";
    if (write(STDERR_FILENO, sorry, sizeof sorry - 1) < 0 || write(STDERR_FILENO, line, length) < 0) return -1;
  }
  return end < 0 ? -1 : end - (off_t)length;
}

static void store_count(const Seen *event) {
  if (event->offset < 0 || settings.sandboxed) return;
  char digits[COUNT_WIDTH];
  memset(digits, ' ', sizeof digits);
  uint64_t rest = event->count;
  for (int at = COUNT_WIDTH - 1; at >= 0 && (rest || at == COUNT_WIDTH - 1); at--, rest /= 10)
    digits[at] = (char)('0' + rest % 10);
  int saved_errno = errno, file = open(log_path, O_WRONLY | O_CLOEXEC);
  if (file >= 0 && pwrite(file, digits, sizeof digits, event->offset + COUNT_AT) < 0) errno = saved_errno;
  if (file >= 0) close(file);
  errno = saved_errno;
}

/* Takes the lock and starts the record, unless it is a repeat. */
static bool begin(const char *type, uint64_t key, uint64_t call) {
  static Seen untracked;
  lock(&event_lock);
  current = &untracked;
  for (size_t probe = 0; key && probe < COUNT(seen) && current == &untracked; probe++) {
    Seen *entry = &seen[(key + probe) % COUNT(seen)];
    if (!entry->key || entry->key == key) current = entry;
  }
  if (key && current->key == key) {
    if (!call || call != current->call || !current->count)
      current->count++, store_count(current); /* A call counts once. */
    current->call = call;
    unlock(&event_lock);
    return false;
  }
  *current = (Seen){key, 1, call, -1};
  json_start(RECORD_START);
  json_text("type", type);
  json_number("pid", getpid());
  return true;
}

void event_end(void) {
  int saved_errno = errno;
  size_t length;
  const char *line = json_finish(&length);
  current->offset = append(line, length);
  unlock(&event_lock);
  errno = saved_errno;
}

void event_retract(void) {
  lock(&event_lock);
  if (current && current->count) current->count--, store_count(current);
  unlock(&event_lock);
}

/* An operator whose derivative is registered from Python reaches its kernel through a few frames of torch's. */
static bool is_redispatched(Thread *thread, const Call *call, Frame innermost) {
  const Site *site = call == call_top(thread) && call->operator && innermost ? site_at(innermost) : NULL;
  return site && site->owner != OWNER_USER && !strcmp(site->function, "redispatch");
}

static void write_calls(Thread *thread, Frame innermost) {
  static const char *const kinds[] = {"operator", "foreign", "quiet", "node"};
  json_open("calls", '[');
  for (int depth = 0; depth < thread->depth; depth++) {
    const Call *call = &thread->stack[depth];
    json_open(NULL, '{');
    json_text("kind", kinds[call->kind]);
    json_text("name", call->name);
    json_flag("dispatched", call->operator);
    json_flag("running", call->frame == innermost || call->interpreted || is_redispatched(thread, call, innermost));
    if (call->code) event_code("code", call->code);
    if (call->kind == CALL_NODE) event_site("forward", forward_site(call->sequence));
    json_close('}');
  }
  json_close(']');
}

static void write_stack(Frame innermost, Owner owner) {
  json_open("stack", '[');
  int written = 0;
  for (Frame frame = innermost; frame && written < MAX_FRAMES; frame = frame_caller(frame)) {
    const Site *site = site_at(frame);
    if (site && site->owner >= owner) event_site(NULL, site), written++;
  }
  json_close(']');
}

bool event_begin_for(Thread *thread, const char *type, uint64_t variant, const Site *culprit) {
  Frame innermost = !thread || thread == thread_if_known() ? frame_current() : frame_of(thread->state);
  const Site *here = site_of_user(innermost), *deepest = site_at(innermost);
  const Call *call = thread ? call_running(thread, innermost) : NULL;
  uint64_t key = mix(mix_text(site_hash(culprit ? culprit : here), type), variant) | 1;
  bool is_new = begin(type, key, call && !culprit ? call->serial : 0);
  if (thread) thread->has_news = is_new;
  if (!is_new) return false;
  json_text("rank", getenv("RANK") ? getenv("RANK") : getenv("SLURM_PROCID"));
  event_site("culprit", culprit);
  write_stack(innermost, here ? here->owner : OWNER_RUNTIME);
  if (deepest != here) event_site("deepest", deepest);
  if (thread) write_calls(thread, innermost);
  return true;
}

bool event_begin(const char *type, const Site *culprit) { return event_begin_for(thread_if_known(), type, 0, culprit); }

void event_site(const char *key, const Site *site) {
  if (!site) return;
  json_open(key, '{');
  json_text("file", site->file);
  json_text("function", site->function);
  json_numbers("position", (int64_t[]){site->line, site->column, site->end_line, site->end_column}, 4);
  json_flag("user", site->owner == OWNER_USER);
  json_close('}');
}

void event_view(const char *key, const View *view) {
  json_open(key, '{');
  json_address("data", view->data);
  json_address("base", view->base);
  json_number("storage_bytes", (int64_t)view->storage_bytes);
  json_text("dtype", view->dtype->name);
  json_number("itemsize", view->dtype->itemsize);
  json_numbers("sizes", view->sizes, view->ndim);
  json_numbers("strides", view->strides, view->ndim);
  json_close('}');
}

void event_block(const char *key, const Block *block) {
  if (!block) return;
  const Life *life = &block->life;
  json_open(key, '{');
  json_address("data", block->data);
  json_number("size", (int64_t)block->size);
  json_flag("live", block->state == BLOCK_LIVE);
  json_flag("numpy", life->from_numpy);
  if (life->dtype) {
    json_text("dtype", life->dtype->name);
    json_number("itemsize", life->dtype->itemsize);
    json_numbers("shape", life->shape, life->ndim);
  }
  event_site("made", life->made);
  json_text("made_by", life->made_by);
  event_site("exposed", life->exposed);
  json_text("exposed_by", life->exposed_by);
  event_site("freed", life->freed);
  json_text("freed_by", life->freed_by);
  json_close('}');
}

void event_code(const char *key, const void *address) {
  Dl_info info;
  struct link_map *library;
  json_open(key, '{');
  if (dladdr1(address, &info, (void **)&library, RTLD_DL_LINKMAP)) {
    json_text("library", info.dli_fname);
    json_address("offset", (const char *)address - library->l_addr);
    json_text("symbol", info.dli_sname);
  }
  json_close('}');
}

/* The digits in a record's "times": an aligned word within its blanks, mapped from the log. */
static _Atomic uint64_t *map_times(off_t field) {
  off_t word = (off_t)round_up((size_t)field, sizeof(uint64_t)), page = word & -(off_t)getpagesize();
  int file = open(log_path, O_RDWR | O_CLOEXEC);
  char *mapped =
      file < 0 ? MAP_FAILED : mmap(NULL, (size_t)getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, file, page);
  if (file >= 0) close(file);
  return mapped == MAP_FAILED ? NULL : (_Atomic uint64_t *)(mapped + (word - page));
}

static void count_up(_Atomic uint64_t *times) {
  uint64_t before = *times, after;
  do {
    char digits[sizeof before];
    memcpy(digits, &before, sizeof digits);
    int at = sizeof digits - 1;
    while (at >= 0 && digits[at] == '9') digits[at--] = '0';
    if (at < 0) return;
    digits[at] = digits[at] == ' ' ? '1' : (char)(digits[at] + 1);
    memcpy(&after, digits, sizeof after);
  } while (!atomic_compare_exchange_weak(times, &before, after));
}

static uint64_t mix_words(uint64_t hash, const char *text) {
  size_t length = strlen(text);
  for (uint64_t word; length >= sizeof word; text += sizeof word, length -= sizeof word)
    memcpy(&word, text, sizeof word), hash = mix(hash, word);
  return mix_text(hash, text);
}

static Gap *find_gap(uint64_t key) {
  Gap *gap = &gaps[key % COUNT(gaps)];
  while (gap->key && gap->key != key) gap = &gaps[(size_t)(gap - gaps + 1) % COUNT(gaps)];
  return gap;
}

void event_unchecked(const char *what, const char *why) {
  if (settings.sandboxed) return;
  uint64_t key = mix_words(mix_words(log_number, what), why) | 1;
  Gap *gap = find_gap(key);
  if (gap->key != key) {
    static const char others[] = "other checks";
    if (gap_count >= COUNT(gaps) / 2 && what != others) return event_unchecked(others, "too many reasons to list");
    int saved_errno = errno;
    begin("unchecked", 0, 0);
    if (!(gap = find_gap(key))->key && gap_count + 1 < COUNT(gaps)) {
      json_text("what", what);
      json_text("why", why);
      json_text("times", TIMES_BLANKS);
      size_t length;
      const char *line = json_finish(&length);
      off_t start = append(line, length);
      gap->times = start < 0 ? NULL : map_times(start + (off_t)(length - strlen(TIMES_BLANKS "\"}\n")));
      gap->key = key;
      gap_count++;
    }
    unlock(&event_lock);
    errno = saved_errno;
  }
  if (gap->times) count_up(gap->times);
}

void event_plain(const char *type, const char *fields) {
  if (settings.sandboxed || !begin(type, 0, 0)) return;
  json_raw("details", fields);
  event_end();
}
