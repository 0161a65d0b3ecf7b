#include <Python.h>

#include "intercept/frees.h"

#include "base/process.h"
#include "call/operands.h"
#include "detect/borrowed.h"
#include "detect/heap/aborts.h"
#include "detect/heap/padding.h"
#include "intercept/allocators.h"
#include "intercept/memory/mallocs.h"
#include "intercept/memory/mappings.h"
#include "os/heap.h"
#include "os/patch.h"

#define CFFI_HEADER_BYTES 64

static void (*system_delete)(void *), (*system_delete_array)(void *);
static const void *placed[MAX_FOREIGN_OPERANDS];
static size_t placed_count;
static bool watches_python;

void frees_note_placed(const void *data) { placed[placed_count++ % COUNT(placed)] = data; }

/* Without us, a tensor's or an array's data comes from malloc, so code that has taken it over may give it to `free`. */
static bool release_if_ours(void *pointer) {
  for (size_t i = 0; i < MIN(placed_count, COUNT(placed)); i++)
    if (placed[i] == pointer) return true;
  return allocators_release(pointer) || mallocs_take_over(pointer);
}

void free_for_python(void *pointer) {
  if (pointer && !release_if_ours(pointer) && !borrowed_quarantine((Freed){pointer, system_free}, 0))
    system_free(pointer);
}

static void free_in_cffi(void *pointer) {
  if (pointer && !mallocs_take_over(pointer) && !borrowed_quarantine((Freed){pointer, system_free}, CFFI_HEADER_BYTES))
    system_free(pointer);
}

static void release_in_extension(Freed freed) {
  if (freed.pointer && !release_if_ours(freed.pointer) && !borrowed_quarantine(freed, 0))
    borrowed_free_after_call(freed);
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

static uint64_t *slot_of_load(const char *path, uint64_t *name) {
  static uint64_t names[1024];
  *name = mix_text(0, strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
  return &names[*name % COUNT(names)];
}

void frees_note_load(const char *path) {
  uint64_t name, *slot = slot_of_load(path, &name);
  if (strchr(path, '/') && !strstr(path, "/lib-dynload/") && !strstr(path, "/libstdc++")) *slot = name;
}

static bool was_loaded_by_path(const char *library) {
  uint64_t name, *slot = slot_of_load(library, &name);
  return *slot == name;
}

/* The kernels of installed packages count too, but not the general libraries that those bring along. */
static bool may_have_kernels(const char *library) {
  if (is_allocator(library) || strstr(library, "/tensorsan/watch/")) return false;
  if (is_extension(library)) return true;
  return (strstr(library, "-packages/") || was_loaded_by_path(library)) && !is_torchs(library) &&
         !strstr(library, ".libs/") && !strstr(library, "/nvidia/");
}

static bool has_no_hook_on_free(const char *library) {
  return !is_freeing_extension(library) && !(watches_python && is_other_library(library));
}

static void watch_allocations(void) {
  mallocs_watch(may_have_kernels, has_no_hook_on_free);
  aborts_install();
}

static bool may_unmap_tensors(const char *library) { return is_torchs(library) || is_freeing_extension(library); }

void frees_watch_extensions(void) {
  static Import freeing = {"free", free_in_extension, (void **)&system_free, is_freeing_extension, 0};
  static Import deleting[] = {
      {"_ZdlPv", delete_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdlPvm", delete_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPv", delete_array_in_extension, NULL, is_extension_with_system_new, 0},
      {"_ZdaPvm", delete_array_in_extension, NULL, is_extension_with_system_new, 0},
  };
  static void *replaced[COUNT(deleting)];
  if (!heap_is_known() || system_delete) return;
  system_delete = system_delete_array = system_free;
  void *new = global_function("_Znwm");
  bool is_replaced = patch_library_of(new) == allocator_path;
  for (size_t i = 0; is_replaced && i < COUNT(deleting); i++) {
    replaced[i] = global_function(deleting[i].symbol);
    deleting[i].original = &replaced[i];
    deleting[i].wanted = is_freeing_extension;
  }
  if (is_replaced) {
    system_delete = replaced[0];
    system_delete_array = replaced[2];
  }
  patch_imports(&freeing, 1);
  mappings_watch_native(may_unmap_tensors);
  padding_on_first_call = watch_allocations;
  if (new && !is_replaced && new != patch_symbol("libstdc++.so.6", "_Znwm"))
    unchecked("use after free on memory from new", "a library other than malloc's has replaced it");
  else
    patch_imports(deleting, COUNT(deleting));
}

void frees_watch_python(void) {
  static Import import = {"free", free_for_python, (void **)&system_free, is_other_library, 0};
  if (watches_python || !heap_is_known()) return;
  watches_python = true;
  PyMem_RawFree(PyMem_RawMalloc(1)); /* Binds Python's import, which shows whose `free` it is. */
  patch_imports(&import, 1);
}

void frees_watch_cffi(PyTypeObject *owner) {
  if (heap_is_known() && heap_is_free(owner->tp_free)) patch_word((void **)&owner->tp_free, free_in_cffi);
}
