#include "heap.h"

#include "allocators.h"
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
  void (*release)(void *);
  const Site *borrowed, *freed;
} Grave;

typedef struct {
  const void *storage, *data;
  PyObject *owner; /* The storage keeps it alive for as long as it has `data`. */
  const Site *site;
} Lender;

/* The process's allocator. This file never calls `free` by name, which may lead through the executable to our hook. */
static void (*system_free)(void *), (*system_delete)(void *), (*system_delete_array)(void *);
static size_t (*usable_size)(void *); /* NULL if the allocator has none, and then nothing is hooked. */
static void *address_of_free;
static const char *allocator_path;

static Lock heap_lock;
/* Nothing tells us when a tensor stops borrowing, so in each row the newest pushes out the oldest. */
static Borrowed borrowed[1024][4];
static Grave graves[32];
static unsigned first_grave, grave_count;
static size_t grave_bytes;
static Lender lenders[4096];
static const void *placed[MAX_ARGUMENTS];
static size_t placed_count;

#define SLOT(table, pointer) (&(table)[mix_pointer(0, pointer) % COUNT(table)])

void heap_after_fork(void) { unlock(&heap_lock); }

static Borrowed *find_borrowed(const void *data) {
  Borrowed *row = *SLOT(borrowed, data);
  for (size_t i = 0; i < COUNT(*borrowed); i++)
    if (row[i].data == data) return &row[i];
  return NULL;
}

void heap_note_borrowed(const void *data, const Site *site) {
  Borrowed *row = *SLOT(borrowed, data), *replaced = find_borrowed(data);
  for (size_t i = 0; !replaced; i++)
    if (!row[i].data || i + 1 == COUNT(*borrowed)) replaced = &row[i];
  for (; replaced > row; replaced--) *replaced = replaced[-1];
  *row = (Borrowed){data, site};
}

void heap_note_lender(const void *storage, PyObject *owner, const Site *site) {
  /* A memoryview keeps its memory in place. Once it is released, it cannot tell whether the memory is still there. */
  if (owner && PyMemoryView_Check(owner)) owner = NULL;
  Lender *lender = SLOT(lenders, storage);
  if (owner && lender->storage && lender->storage != storage)
    event_unchecked("some tensors from frombuffer", "too many were alive to follow each one's buffer");
  if (owner) *lender = (Lender){storage, *storage_data(storage), owner, site};
  if (!owner && lender->storage == storage) lender->storage = NULL;
}

static Span heap_span(void *pointer) { return (Span){pointer, (char *)pointer + usable_size(pointer)}; }

/* Keeps malloc from handing the memory out again, so that whatever still points at it is surely stale. */
static void bury(Grave grave) {
  lock(&heap_lock);
  while (grave_count == COUNT(graves) || (grave_count && grave_bytes + span_bytes(grave.span) > GRAVE_BYTES)) {
    Grave oldest = graves[first_grave++ % COUNT(graves)];
    grave_count--, grave_bytes -= span_bytes(oldest.span);
    unlock(&heap_lock); /* One allocator may be built on another, whose `free` is hooked. */
    oldest.release(oldest.span.start);
    lock(&heap_lock);
  }
  graves[(first_grave + grave_count++) % COUNT(graves)] = grave;
  grave_bytes += span_bytes(grave.span);
  unlock(&heap_lock);
}

/* The data may follow a header of up to `header` bytes. */
static bool bury_if_borrowed(Freed freed, size_t header) {
  char *pointer = freed.pointer;
  for (char *data = pointer; data <= pointer + header; data += sizeof(void *)) {
    Borrowed *known = find_borrowed(data);
    if (!known || !span_holds(heap_span(pointer), data)) continue;
    known->data = NULL;
    if (usable_size(pointer) > GRAVE_BYTES) return false; /* malloc unmaps it, so its use faults. */
    bury((Grave){heap_span(pointer), freed.release, known->site, site_of_user(frame_current())});
    return true;
  }
  return false;
}

void heap_note_placed(const void *data) { placed[placed_count++ % COUNT(placed)] = data; }

/* Without us, a tensor's or an array's data comes from malloc, so code that has taken it over may give it to `free`. */
static bool release_if_ours(void *pointer) {
  for (size_t i = 0; i < LESSER(placed_count, COUNT(placed)); i++)
    if (placed[i] == pointer) return true;
  return allocators_release(pointer);
}

void heap_free(void *pointer) {
  if (pointer && !release_if_ours(pointer) && !bury_if_borrowed((Freed){pointer, system_free}, 0)) system_free(pointer);
}

static void free_in_cffi(void *pointer) {
  if (pointer && !bury_if_borrowed((Freed){pointer, system_free}, CFFI_HEADER_BYTES)) system_free(pointer);
}

static void release_in_extension(Freed freed) {
  if (!freed.pointer || release_if_ours(freed.pointer) || bury_if_borrowed(freed, 0)) return;
  Thread *thread = thread_if_known();
  Call *call = thread ? call_top(thread) : NULL;
  if (call && call->kind == CALL_FOREIGN && call->boundary && usable_size(freed.pointer) <= LARGEST_WITHHELD) {
    Withheld *withheld = &call->boundary->withheld;
    Freed *slot = &withheld->items[withheld->count++ % COUNT(withheld->items)], oldest = *slot;
    *slot = freed;
    freed = oldest;
  }
  if (freed.pointer) freed.release(freed.pointer);
}

static void free_in_extension(void *pointer) { release_in_extension((Freed){pointer, system_free}); }
static void delete_in_extension(void *pointer) { release_in_extension((Freed){pointer, system_delete}); }
static void delete_array_in_extension(void *pointer) { release_in_extension((Freed){pointer, system_delete_array}); }

static bool is_torchs(const char *library) {
  return strstr(library, "/torch/lib/") || strstr(library, "/libtorch_") || strstr(library, "/libc10");
}

/* Extensions for torch, and libraries that the user built. This chooses only whose frees are put off until the end of a
 * call. A finding rests on the free itself, whoever made it. */
static bool is_extension(const char *library) {
  if (!*library || is_torchs(library) || strstr(library, "/libpython3")) return false;
  if (patch_symbol(library, "_ZN3c109alloc_cpuEm")) return true;
  return !strstr(library, "-packages/") && !strstr(library, "/lib/") && !strstr(library, "/lib64/") &&
         !strstr(library, "/lib-dynload/");
}

/* An allocator's own calls are not the program's. */
static bool is_allocator(const char *library) { return !strcmp(library, allocator_path); }

static bool is_freeing_extension(const char *library) { return is_extension(library) && !is_allocator(library); }

static bool is_other_library(const char *library) {
  return !is_extension(library) && !is_allocator(library) && !is_torchs(library);
}

/* The system's `new` is known to allocate with malloc. Any `delete` that goes with it will do, such as the copy that
 * torch 2.6 exports. */
static bool is_extension_with_system_new(const char *library) {
  void *system = patch_symbol("libstdc++.so.6", "_Znwm"), *global = patch_symbol(NULL, "_Znwm");
  return system && is_extension(library) && patch_symbol(library, "_Znwm") == system && (!global || global == system);
}

static void *global_function(const char *name) { return patch_definition(patch_symbol(NULL, name), name); }

static bool knows_allocator(void) {
  if (system_free) return usable_size;
  address_of_free = patch_symbol(NULL, "free");
  system_free = global_function("free");
  void *size = global_function("malloc_usable_size");
  allocator_path = patch_library_of(system_free);
  if (allocator_path && patch_library_of(size) == allocator_path) usable_size = size;
  if (!usable_size)
    event_unchecked("use after free on memory from malloc and new",
                    "another allocator has replaced malloc, and it has no malloc_usable_size");
  return usable_size;
}

void heap_install(void) {
  static Import freeing = {"free", free_in_extension, (void **)&system_free, is_freeing_extension, 0};
  static Import deleting[] = {
      {"_ZdlPv", delete_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdlPvm", delete_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPv", delete_array_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPvm", delete_array_in_extension, NULL, is_extension_with_system_new, 0},
  };
  static void *replaced[COUNT(deleting)];
  if (!knows_allocator() || system_delete) return;
  system_delete = system_delete_array = system_free;
  void *new = global_function("_Znwm");
  bool is_replaced = patch_library_of(new) == allocator_path;
  for (size_t i = 0; is_replaced && i < COUNT(deleting); i++) {
    replaced[i] = global_function(deleting[i].symbol);
    deleting[i].original = &replaced[i];
    deleting[i].wanted = is_freeing_extension;
  }
  if (is_replaced) system_delete = replaced[0], system_delete_array = replaced[2];
  patch_imports(&freeing, 1);
  if (new && !is_replaced && new != patch_symbol("libstdc++.so.6", "_Znwm"))
    event_unchecked("use after free on memory from new", "a library other than malloc's has replaced it");
  else
    patch_imports(deleting, COUNT(deleting));
}

void heap_watch_python(void) {
  static Import import = {"free", heap_free, (void **)&system_free, is_other_library, 0};
  static bool is_watched;
  if (is_watched || !knows_allocator()) return;
  is_watched = true;
  PyMem_RawFree(PyMem_RawMalloc(1)); /* Binds Python's import, which shows whose `free` it is. */
  patch_imports(&import, 1);
}

bool heap_is_free(const void *function) {
  return usable_size && (function == address_of_free || function == (void *)system_free);
}

void heap_watch_cffi(PyTypeObject *owner) {
  if (knows_allocator() && heap_is_free(owner->tp_free)) patch_word((void **)&owner->tp_free, free_in_cffi);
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

/* Whatever lies below a frame of ours, or of the dispatcher that called us, is no caller's. A call's key is in one. */
static bool is_on_dead_stack(const char *address, const Call *call) {
  const char *here = __builtin_frame_address(0), *key = call->key;
  if ((size_t)(here + 64 * KIB - address) > 8 * MIB) return false; /* Asking for the stack is slow. */
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes)) return false;
  void *low;
  size_t size;
  pthread_attr_getstack(&attributes, &low, &size);
  pthread_attr_destroy(&attributes);
  Span stack = {low, (char *)low + size};
  /* A coroutine runs on a stack whose bounds we do not know. */
  if (!span_holds(stack, here) || !span_holds(stack, address)) return false;
  return address < here || (span_holds(stack, key) && address < key);
}

void heap_settle(Withheld *withheld, const Call *call) {
  size_t count = LESSER(withheld->count, COUNT(withheld->items));
  withheld->count = 0;
  FOR_ARGUMENTS (result, &call->boundary->results) {
    if (result->block.block || result->broken || result->route != ROUTE_TENSOR || !view_numel(&result->view)) continue;
    Freed *freed = withheld->items, *end = freed + count;
    while (freed < end && !(freed->pointer && span_holds(heap_span(freed->pointer), result->view.data))) freed++;
    const Site *site = call_site((Call *)call);
    if (freed < end) {
      bury((Grave){heap_span(freed->pointer), freed->release, site, site});
      freed->pointer = NULL;
      report(&result->view, "heap", NULL, NULL, true);
    } else if (is_on_dead_stack(result->view.data, call)) {
      report(&result->view, "stack", NULL, NULL, true);
    } else {
      heap_note_borrowed(result->view.base, site);
    }
  }
  for (Freed *freed = withheld->items; freed < withheld->items + count; freed++) {
    if (freed->pointer) freed->release(freed->pointer);
    freed->pointer = NULL;
  }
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
