#include "heap.h"

#include <dlfcn.h>
#include <malloc.h>

#include "boundary.h"
#include "callback.h"
#include "events.h"
#include "patch.h"
#include "verdict.h"

#define GRAVE_BYTES (64 * MIB)
#define LARGEST_WITHHELD (16 * MIB)
#define CFFI_HEADER_BYTES 64

typedef struct {
  const void *data;
  const Site *site;
} Borrowed;

typedef struct {
  Span span;
  const Site *borrowed, *freed;
} Grave;

typedef struct {
  const void *storage, *data;
  PyObject *owner; /* The storage keeps it alive for as long as it has `data`. */
  const Site *site;
} Lender;

static bool knows_malloc; /* It is glibc's, and no other has been put in its place. */
static Lock heap_lock;
static Borrowed borrowed[512];
static Grave graves[32];
static unsigned first_grave, grave_count;
static size_t grave_bytes;
static Lender lenders[512];

#define SLOT(table, pointer) (&(table)[mix_pointer(0, pointer) % COUNT(table)])

void heap_after_fork(void) { unlock(&heap_lock); }
void heap_note_borrowed(const void *data, const Site *site) { *SLOT(borrowed, data) = (Borrowed){data, site}; }

void heap_note_lender(const void *storage, PyObject *owner, const Site *site) {
  Lender *lender = SLOT(lenders, storage);
  if (owner) *lender = (Lender){storage, *storage_data(storage), owner, site};
  if (!owner && lender->storage == storage) lender->storage = NULL;
}

static Span heap_span(void *pointer) { return (Span){pointer, (char *)pointer + malloc_usable_size(pointer)}; }

/* Keeps malloc from handing the memory out again, so that whatever still points at it is surely stale. */
static void bury(Grave grave) {
  lock(&heap_lock);
  while (grave_count == COUNT(graves) || (grave_count && grave_bytes + span_bytes(grave.span) > GRAVE_BYTES)) {
    Span oldest = graves[first_grave++ % COUNT(graves)].span;
    grave_count--, grave_bytes -= span_bytes(oldest);
    free(oldest.start);
  }
  graves[(first_grave + grave_count++) % COUNT(graves)] = grave;
  grave_bytes += span_bytes(grave.span);
  unlock(&heap_lock);
}

/* The data may follow a header of up to `header` bytes. */
static bool bury_if_borrowed(char *pointer, size_t header) {
  for (char *data = pointer; data <= pointer + header; data += sizeof(void *)) {
    Borrowed *known = SLOT(borrowed, data);
    if (known->data != data || !span_holds(heap_span(pointer), data) || malloc_usable_size(pointer) > GRAVE_BYTES)
      continue;
    known->data = NULL;
    bury((Grave){heap_span(pointer), known->site, site_of_user(frame_current())});
    return true;
  }
  return false;
}

void heap_free(void *pointer) {
  if (pointer && !(knows_malloc && bury_if_borrowed(pointer, 0))) free(pointer);
}

static void free_in_cffi(void *pointer) {
  if (pointer && !bury_if_borrowed(pointer, CFFI_HEADER_BYTES)) free(pointer);
}

static void free_in_extension(void *pointer) {
  if (!pointer || bury_if_borrowed(pointer, 0)) return;
  Thread *thread = thread_if_known();
  Call *call = thread ? call_top(thread) : NULL;
  if (call && call->kind == CALL_FOREIGN && call->boundary && malloc_usable_size(pointer) <= LARGEST_WITHHELD) {
    Withheld *withheld = &call->boundary->withheld;
    void **slot = &withheld->pointers[withheld->count++ % COUNT(withheld->pointers)], *oldest = *slot;
    *slot = pointer;
    pointer = oldest;
  }
  free(pointer);
}

/* Extensions for torch, and libraries that the user built. */
static bool is_extension(const char *library) {
  if (!*library || strstr(library, "/torch/lib/")) return false;
  if (strstr(library, "-packages/")) return patch_symbol(library, "_ZN3c109alloc_cpuEm");
  return !strstr(library, "/lib/") && !strstr(library, "/lib64/") && !strstr(library, "/lib-dynload/");
}

/* The system's `new` is known to allocate with malloc. Any `delete` that goes with it will do, such as the copy that
 * torch 2.6 exports. */
static bool is_extension_with_system_new(const char *library) {
  void *system = patch_symbol("libstdc++.so.6", "_Znwm"), *global = patch_symbol(NULL, "_Znwm");
  return system && is_extension(library) && patch_symbol(library, "_Znwm") == system && (!global || global == system);
}

static bool is_python(const char *library) { return !*library || strstr(library, "/libpython3"); }

static void *system_free = (void *)free;

void heap_install(void) {
  static Import imports[] = {
      {"free", free_in_extension, &system_free, is_extension, 0},
      {"_ZdlPv", free_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdlPvm", free_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPv", free_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPvm", free_in_extension, NULL, is_extension_with_system_new, 0},
  };
  knows_malloc = patch_symbol("libc.so.6", "free") == system_free;
  if (knows_malloc) patch_imports(imports, COUNT(imports));
}

void heap_watch_python(void) {
  static Import import = {"free", heap_free, &system_free, is_python, 0};
  static bool is_watched;
  if (knows_malloc && !is_watched) is_watched = true, patch_imports(&import, 1);
}

void heap_watch_cffi(PyTypeObject *owner) {
  if ((void *)owner->tp_free == patch_symbol("libc.so.6", "free")) patch_word((void **)&owner->tp_free, free_in_cffi);
}

static void report(const View *view, const char *memory, const Site *borrowed_at, const Site *freed_at,
                   bool is_result) {
  if (event_begin("borrowed", NULL)) {
    event_view("view", view);
    json_text("memory", memory);
    json_flag("result", is_result);
    event_site("borrowed", borrowed_at);
    event_site("freed", freed_at);
    event_end();
  }
  verdict_error();
}

static bool is_on_dead_stack(const char *address) {
  char *here = __builtin_frame_address(0);
  /* The callee's frames lay where ours do now, or deeper. Its caller's lie above the wrapper's, which is near. */
  if (address > here + 512 || (size_t)(here - address + 512) > 8 * MIB) return false;
  pthread_attr_t attributes;
  void *low = here;
  size_t size;
  if (!pthread_getattr_np(pthread_self(), &attributes))
    pthread_attr_getstack(&attributes, &low, &size), pthread_attr_destroy(&attributes);
  return address >= (char *)low;
}

void heap_settle(Withheld *withheld, const Call *call) {
  size_t count = LESSER(withheld->count, COUNT(withheld->pointers));
  withheld->count = 0;
  FOR_ARGUMENTS (result, &call->boundary->results) {
    if (result->block.block || result->broken || result->route != ROUTE_TENSOR || !view_numel(&result->view)) continue;
    size_t i = 0;
    while (i < count && !(withheld->pointers[i] && span_holds(heap_span(withheld->pointers[i]), result->view.data)))
      i++;
    const Site *site = call_site((Call *)call);
    if (i < count) {
      bury((Grave){heap_span(withheld->pointers[i]), site, site});
      withheld->pointers[i] = NULL;
      report(&result->view, "heap", NULL, NULL, true);
    } else if (is_on_dead_stack(result->view.data)) {
      report(&result->view, "stack", NULL, NULL, true);
    } else {
      heap_note_borrowed(result->view.base, site);
    }
  }
  for (size_t i = 0; i < count; i++) free(withheld->pointers[i]), withheld->pointers[i] = NULL;
}

static void check_lender(const Lender *lender, const View *view) {
  Thread *thread = thread_current();
  PyGILState_STATE gil;
  if (!callback_enter(thread, &gil)) return;
  Py_buffer buffer;
  bool has_buffer = !PyObject_GetBuffer(lender->owner, &buffer, PyBUF_SIMPLE);
  Span now = has_buffer ? (Span){buffer.buf, (char *)buffer.buf + buffer.len} : (Span){0}, used = view_span(view);
  has_buffer ? PyBuffer_Release(&buffer) : PyErr_Clear();
  const char *type = Py_TYPE(lender->owner)->tp_name;
  callback_leave(thread, gil);
  if (used.start < now.start || used.end > now.end) report(view, type, lender->site, NULL, false);
}

void heap_check(const TensorImpl *tensor, const View *view) {
  if (view_numel(view) <= 0) return;
  const Lender *lender = tensor ? SLOT(lenders, tensor_storage(tensor)) : NULL;
  if (lender && lender->storage == tensor_storage(tensor) && lender->data == view->base) check_lender(lender, view);
  if (!grave_count) return;
  Grave found = {0};
  lock(&heap_lock);
  for (unsigned i = 0; i < grave_count; i++)
    if (span_holds(graves[(first_grave + i) % COUNT(graves)].span, view->data))
      found = graves[(first_grave + i) % COUNT(graves)];
  unlock(&heap_lock);
  if (found.span.start) report(view, "heap", found.borrowed, found.freed, false);
}
