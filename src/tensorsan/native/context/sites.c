#define Py_BUILD_CORE_MODULE 1 /* Frames can only be walked without the GIL through the interpreter's own headers. */
#include <Python.h>

#include "context/sites.h"

#include <frameobject.h>
#include <opcode.h>
#include <sys/stat.h>
#include <time.h>

#include "base/comments.h"
#include "base/pages.h"
#include "base/process.h"
#include "base/view.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX < 0x030B0000
typedef PyFrameObject RawFrame;
#define TOP_FRAME(state) ((state)->frame)
#define PREVIOUS(frame) ((frame)->f_back)
#define INSTRUCTION(frame) ((frame)->f_lasti)
#else
typedef _PyInterpreterFrame RawFrame;
#define PREVIOUS(frame) ((frame)->previous)
#define INSTRUCTION(frame) _PyInterpreterFrame_LASTI(frame)
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define TOP_FRAME(state) ((state)->current_frame)
#define CODE(frame) _PyFrame_GetCode(frame)
#define FINALIZING() Py_IsFinalizing()
#else
#define CODE(frame) ((frame)->f_code)
#define FINALIZING() _Py_IsFinalizing()
#endif

#ifndef TOP_FRAME
#define TOP_FRAME(state) ((state)->cframe->current_frame)
#endif

#if PY_VERSION_HEX >= 0x030C0000
#define IS_SHIM(frame) ((frame)->owner > FRAME_OWNED_BY_FRAME_OBJECT)
#else
#define IS_SHIM(frame) false
#endif

#define FILE_BUCKETS 1024
#define TABLE_SIZE 32768
#define MEMORY_LIMIT (64 * MIB)
#define LONGEST_TEXT 4096
#define COMPILED_FRAMES 8

struct Code {
  const Code *next; /* With the same hash. */
  /* A code object may die and another take its address, so more than the address has to match. */
  const void *object, *file_object, *name_object, *line_table;
  int first_line;
  uint64_t module_file; /* For the code of a module, a hash of its file's name. Otherwise 0. */
  Owner owner;
  bool generated;
  const char *file, *function;
  uint64_t file_hash;
};

typedef struct Traced {
  struct Traced *next; /* With the same hash. */
  uint64_t key;
  const Site *_Atomic site;
} Traced;

typedef struct Path {
  const struct Path *next;
  bool generated;
  size_t length;
  char text[];
} Path;

static Lock sites_lock;
static const Code *_Atomic codes[TABLE_SIZE];
static const Site *_Atomic sites[TABLE_SIZE];
static Traced *_Atomic traced[TABLE_SIZE];
static const Path *folders, *files[FILE_BUCKETS];
static bool is_full;

/* Not malloc, because a signal handler comes here too. Needs the lock. */
static void *keep(size_t bytes) {
  static char *next, *end;
  static size_t total;
  bytes = round_up(bytes, sizeof(void *));
  if ((size_t)(end - next) < bytes) {
    char *chunk = total < MEMORY_LIMIT ? pages_table(MIB) : NULL;
    is_full = !chunk;
    if (is_full) return NULL;
    next = chunk;
    end = chunk + MIB;
    total += MIB;
  }
  next += bytes;
  return next - bytes;
}

bool sites_are_full(void) { return is_full; }

static const Path *find_path(const Path *path, const char *text) {
  while (path && strcmp(path->text, text)) path = path->next;
  return path;
}

static void add_path(const char *text, bool generated) {
  size_t length = strlen(text);
  if (!length || length > LONGEST_TEXT) return;
  const Path **list = text[length - 1] == '/' ? &folders : &files[mix_text(0, text) % FILE_BUCKETS];
  lock(&sites_lock);
  Path *path = find_path(*list, text) ? NULL : keep(sizeof *path + length + 1);
  if (path) {
    *path = (Path){*list, generated, length};
    memcpy(path->text, text, length);
    *list = path;
  }
  unlock(&sites_lock);
}

void sites_add_runtime(const char *path) { add_path(path, false); }
void sites_add_generated(const char *path) { add_path(path, true); }

static bool is_typed_in(const char *file) {
  static const char *const names[] = {"<string>", "<stdin>", "<ipython-input", "<python-input", "<console>"};
  for (size_t i = 0; i < COUNT(names); i++)
    if (starts_with(file, names[i])) return true;
  return false;
}

static char temporary_folder[256];
static struct timespec started;

AT_LOAD static void note_start(void) {
  snprintf(temporary_folder, sizeof temporary_folder, "%s", getenv("TMPDIR") ?: "/tmp");
  for (size_t length = strlen(temporary_folder); length && temporary_folder[length - 1] == '/';)
    temporary_folder[--length] = 0;
  clock_gettime(CLOCK_REALTIME, &started);
}

/* Some packages fill in a template, and import it from a temporary file. Nobody can fix a line in there. */
static bool is_from_template(const char *file) {
  struct stat status;
  if (!starts_with(file, temporary_folder) || strrchr(file, '/') != file + strlen(temporary_folder)) return false;
  if (stat(file, &status) || status.st_mode & 077) return false; /* `tempfile` lets nobody else read its files. */
  return status.st_mtim.tv_sec > started.tv_sec ||
         (status.st_mtim.tv_sec == started.tv_sec && status.st_mtim.tv_nsec > started.tv_nsec);
}

/* Needs the lock. */
static void find_owner(Code *code) {
  const char *file = code->file, *installed = strstr(file, "/site-packages/");
  if (!installed) installed = strstr(file, "/dist-packages/");
  const Path *known = find_path(files[mix_text(0, file) % FILE_BUCKETS], file);
  for (const Path *folder = folders; folder; folder = folder->next) {
    /* Packages may be installed below the standard library's folder. */
    bool holds = starts_with(file, folder->text) && (!installed || file + folder->length > installed + 1);
    if (holds && (!known || folder->length > known->length)) known = folder;
  }
  code->generated = known && known->generated;
  bool is_made_up = *file == '<' ? !is_typed_in(file) : is_from_template(file);
  code->owner = known || is_made_up ? OWNER_RUNTIME : installed ? OWNER_PACKAGE : OWNER_USER;
  if (code->owner != OWNER_RUNTIME) comments_note_file(file);
}

static size_t encode(Py_UCS4 c, char *out) {
  if (c < 0x80 || (c >= 0xDC80 && c <= 0xDCFF)) { /* Python uses these surrogates for raw bytes. */
    *out = (char)c;
    return 1;
  }
  size_t length = c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;
  for (size_t i = length - 1; i; i--, c >>= 6) out[i] = (char)(0x80 | (c & 0x3F));
  *out = (char)((0xF00 >> length) | c);
  return length;
}

static const char *keep_text(PyObject *text) {
  static char buffer[LONGEST_TEXT + 4];
  size_t length = 0;
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && length < LONGEST_TEXT; i++)
    length += encode(PyUnicode_READ_CHAR(text, i), buffer + length);
  char *kept = keep(length + 1);
  return kept ? memcpy(kept, buffer, length) : NULL;
}

static const Code *code_of(Frame frame);

/* Inductor builds its launchers with exec(), which gives them the same file name as `python -c` gives a program. */
static bool is_launcher(Frame frame) {
  Frame caller = frame_caller(frame);
  if (!caller || PyUnicode_CompareWithASCIIString(CODE((RawFrame *)frame)->co_filename, "<string>") ||
      !PyUnicode_CompareWithASCIIString(CODE((RawFrame *)caller)->co_filename, "<string>"))
    return false;
  const Code *calling = code_of(caller);
  return calling && calling->generated;
}

/* What exec() runs is freed with all its parts, and the next such code may get every one of their addresses. */
static uint64_t hash_of_file(const PyCodeObject *object) {
  PyObject *name = object->co_filename;
  return bytes_hash(0, PyUnicode_DATA(name), (size_t)PyUnicode_GET_LENGTH(name) * PyUnicode_KIND(name)) | 1;
}

static const Code *code_of(Frame frame) {
  const PyCodeObject *object = CODE((RawFrame *)frame);
  const Code *_Atomic *bucket = &codes[mix_pointer(mix_pointer(0, object), object->co_linetable) % TABLE_SIZE];
  for (const Code *code = *bucket; code; code = code->next)
    if (code->object == object && code->file_object == object->co_filename && code->name_object == object->co_name &&
        code->line_table == object->co_linetable && code->first_line == object->co_firstlineno &&
        (!code->module_file || code->module_file == hash_of_file(object)))
      return code;
  bool launches = is_launcher(frame);
  lock(&sites_lock);
  const char *file = keep_text(object->co_filename), *function = keep_text(object->co_name);
  Code *code = file && function ? keep(sizeof *code) : NULL;
  if (code) {
    *code = (Code){.next = *bucket,
                   .object = object,
                   .file_object = object->co_filename,
                   .name_object = object->co_name,
                   .line_table = object->co_linetable,
                   .first_line = object->co_firstlineno,
                   .module_file = strcmp(function, "<module>") ? 0 : hash_of_file(object),
                   .file = file,
                   .function = function,
                   .file_hash = mix_text(0, file)};
    find_owner(code);
    if (launches) {
      code->owner = OWNER_RUNTIME;
      code->generated = true;
    }
    *bucket = code;
  }
  unlock(&sites_lock);
  return code;
}

static const Site *site_in(const Code *code, RawFrame *frame) {
  int instruction = INSTRUCTION(frame);
  const Site *_Atomic *bucket = &sites[mix(mix_pointer(0, code), (uint64_t)instruction) % TABLE_SIZE];
  for (const Site *site = *bucket; site; site = site->next)
    if (site->code == code && site->instruction == instruction) return site;
  Site found = {.code = code,
                .file = code->file,
                .function = code->function,
                .instruction = instruction,
                .column = -1,
                .end_column = -1,
                .owner = code->owner};
#if PY_VERSION_HEX >= 0x030B0000
  PyCode_Addr2Location(CODE(frame), instruction * 2, &found.line, &found.column, &found.end_line, &found.end_column);
#else
  found.end_line = found.line = PyCode_Addr2Line(CODE(frame), instruction * 2);
#endif
  if (found.line <= 0) found.end_line = found.line = code->first_line;
  lock(&sites_lock);
  Site *site = keep(sizeof *site);
  if (site) {
    found.next = *bucket;
    *site = found;
    *bucket = site;
  }
  unlock(&sites_lock);
  return site;
}

/* Needs the lock. A function that is only known from traces has no code object, and goes by its name. */
static const Code *code_named(const char *file, const char *function) {
  const Code *_Atomic *bucket = &codes[mix_text(mix_text(0, file), function) % TABLE_SIZE];
  for (const Code *code = *bucket; code; code = code->next)
    if (!code->object && !strcmp(code->file, file) && !strcmp(code->function, function)) return code;
  Code *code = keep(sizeof *code + strlen(file) + strlen(function) + 2);
  if (!code) return NULL;
  char *text = (char *)(code + 1);
  *code = (Code){.next = *bucket, .file = strcpy(text, file), .function = strcpy(text + strlen(file) + 1, function)};
  find_owner(code);
  *bucket = code;
  return code;
}

static bool is_same_trace(const Site *a, const Site *b) {
  return a->code == b->code && a->line == b->line && a->caller == b->caller && a->fused == b->fused &&
         a->generated_file == b->generated_file && a->generated_line == b->generated_line;
}

/* Needs the lock. */
static const Site *intern_traced(Site site) {
  const Code *generated = site.generated_file ? code_named(site.generated_file, "") : NULL;
  site.code = code_named(site.file, site.function);
  if (!site.code) return NULL;
  site.generated_file = generated ? generated->file : NULL;
  site.file = site.code->file;
  site.function = site.code->function;
  site.owner = site.code->owner;
  uint64_t hash = mix_pointer(mix_pointer(mix_pointer(0, site.code), site.caller), generated);
  const Site *_Atomic *bucket = &sites[mix(mix(hash, (uint64_t)site.line), (uint64_t)site.generated_line) % TABLE_SIZE];
  for (const Site *known = *bucket; known; known = known->next)
    if (is_same_trace(known, &site)) return known;
  Site *kept = keep(sizeof *kept);
  if (!kept) return NULL;
  site.next = *bucket;
  *kept = site;
  *bucket = kept;
  return kept;
}

const Site *sites_keep_traced(Site site) {
  if (strlen(site.file) > LONGEST_TEXT || strlen(site.function) > LONGEST_TEXT) return NULL;
  lock(&sites_lock);
  const Site *kept = intern_traced(site);
  unlock(&sites_lock);
  return kept;
}

static Traced *find_traced(uint64_t key) {
  Traced *entry = traced[key % TABLE_SIZE];
  while (entry && entry->key != key) entry = entry->next;
  return entry;
}

static uint64_t key_of_line(uint64_t file_hash, int line, int argument) {
  return mix(file_hash, (uint64_t)argument << 32 | (uint32_t)line);
}

void sites_trace(const char *file, int line, int argument, const Site *site) {
  uint64_t key = key_of_line(mix_text(0, file), line, argument);
  lock(&sites_lock);
  Traced *known = find_traced(key), *added = known ? NULL : keep(sizeof *added);
  if (known) known->site = site;
  if (added) {
    *added = (Traced){traced[key % TABLE_SIZE], key, site};
    traced[key % TABLE_SIZE] = added;
  }
  unlock(&sites_lock);
}

static const Site *traced_site(const Code *code, Frame frame) {
  const Site *site = code->generated ? site_in(code, (RawFrame *)frame) : NULL;
  const Traced *entry = site ? find_traced(key_of_line(code->file_hash, site->line, 0)) : NULL;
  return entry ? entry->site : NULL;
}

static const void *hidden_code;

void sites_hide(PyObject *code) { hidden_code = Py_NewRef(code); }

static Frame skip_shims(RawFrame *frame) {
  while (frame && (IS_SHIM(frame) || (const void *)CODE(frame) == hidden_code)) frame = PREVIOUS(frame);
  return frame;
}

PyThreadState *python_thread_state(void) { return PyGILState_GetThisThreadState(); }

bool python_has_other_threads(void) {
  const PyThreadState *own = python_thread_state();
  return !own || own->prev || own->next;
}

/* Python's first thread state lasts until shutdown. Others may come and go on one thread. */
static PyThreadState *main_state;
static void forget_main_state(void) { main_state = NULL; }

void sites_init(void) {
  PyThreadState *state = PyThreadState_Get();
  if (is_main_thread() && PyThreadState_GetID(state) == 1 && !Py_AtExit(forget_main_state)) main_state = state;
}

/* At shutdown the interpreter frees the states of threads that are still running. */
Frame frame_of(PyThreadState *state) { return state && !FINALIZING() ? skip_shims(TOP_FRAME(state)) : NULL; }

Frame frame_current(void) {
  if (FINALIZING()) return NULL;
  PyThreadState *state = main_state && is_main_thread() ? main_state : PyGILState_GetThisThreadState();
  return state ? skip_shims(TOP_FRAME(state)) : NULL;
}

Frame frame_caller(Frame frame) { return frame ? skip_shims(PREVIOUS((RawFrame *)frame)) : NULL; }

const Site *site_at(Frame frame) {
  const Code *code = frame ? code_of(frame) : NULL;
  return code ? traced_site(code, frame) ?: site_in(code, (RawFrame *)frame) : NULL;
}

bool site_is_in_compiled_code(Frame frame) {
  for (int depth = 0; frame && depth < COMPILED_FRAMES; frame = frame_caller(frame), depth++) {
    const Code *code = code_of(frame);
    if (code && code->generated) return true;
    if (code && code->owner == OWNER_USER) return false;
  }
  return false;
}

const Site *site_of_user(Frame innermost) {
  const Code *best = NULL;
  const Site *best_traced = NULL;
  Frame best_frame = NULL;
  for (Frame frame = innermost; frame && !(best && best->owner == OWNER_USER); frame = frame_caller(frame)) {
    const Code *code = code_of(frame);
    if (!code) continue;
    for (const Site *site = traced_site(code, frame); site; site = site->caller)
      if (!best || site->owner > best->owner) {
        best = site->code;
        best_traced = site;
      }
    if (!best || code->owner > best->owner) {
      best = code;
      best_frame = frame;
      best_traced = NULL;
    }
  }
  return best_traced ?: best ? site_in(best, (RawFrame *)best_frame) : NULL;
}

int sites_of_stack(Frame innermost, const Site **stack, int most) {
  const Site *here = site_of_user(innermost);
  int count = 0;
  for (Frame frame = innermost; here && frame && count < most; frame = frame_caller(frame))
    for (const Site *site = site_at(frame); site && count < most; site = site->caller)
      if (site->owner >= here->owner) stack[count++] = site;
  return count;
}

int sites_of_packages(Frame innermost, const Site **stack, int most) {
  int count = 0;
  for (Frame frame = innermost; frame; frame = frame_caller(frame))
    for (const Site *site = site_at(frame); site; site = site->caller) {
      if (site->owner == OWNER_USER) return count;
      if (site->owner == OWNER_PACKAGE && count < most) stack[count++] = site;
    }
  return 0;
}

int sites_focus(const Site **stack, int count, int most, int argument) {
  const Site *here = count && argument ? stack[0] : NULL;
  if (!here || !here->generated_file) return count;
  const Traced *entry = find_traced(key_of_line(mix_text(0, here->generated_file), here->generated_line, argument));
  int old = 0, fresh = 0;
  while (old < count && stack[old]->generated_file == here->generated_file) old++;
  for (const Site *site = entry ? entry->site : NULL; site; site = site->caller) fresh += site->owner >= here->owner;
  if (!fresh || count - old + fresh > most) return count;
  memmove(stack + fresh, stack + old, (size_t)(count - old) * sizeof *stack);
  for (const Site *site = entry->site; site; site = site->caller)
    if (site->owner >= here->owner) *stack++ = site;
  return count - old + fresh;
}

bool site_discards_result(void) {
  RawFrame *frame = (RawFrame *)frame_current();
  PyObject *bytes = frame ? PyObject_GetAttrString((PyObject *)CODE(frame), "co_code") : NULL;
  if (!bytes) {
    PyErr_Clear();
    return false;
  }
  const unsigned char *opcodes = (const unsigned char *)PyBytes_AS_STRING(bytes);
  Py_ssize_t next = INSTRUCTION(frame) * 2, end = PyBytes_GET_SIZE(bytes);
#if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030C0000
  if (opcodes[next] == PRECALL) /* A specialised PRECALL makes the call itself. */
    while (next < end && opcodes[next] != CALL) next += 2;
#endif
  do next += 2;
  while (next < end && opcodes[next] == 0); /* Inline caches. */
  bool discards = next < end && opcodes[next] == POP_TOP;
  Py_DECREF(bytes);
  return discards;
}

void sites_unlock(void) { unlock(&sites_lock); }

AFTER_FORK { sites_unlock(); }
