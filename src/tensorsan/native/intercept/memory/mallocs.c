#include "intercept/memory/mallocs.h"

#include <errno.h>

#include "base/process.h"
#include "detect/heap/padding.h"
#include "os/heap.h"
#include "os/patch.h"

#define CALLER __builtin_return_address(0)

static void *(*system_malloc)(size_t), *(*system_calloc)(size_t, size_t), *(*system_realloc)(void *, size_t);
static void *(*system_aligned_alloc)(size_t, size_t), *(*system_new)(size_t), *(*system_new_array)(size_t);
static int (*system_posix_memalign)(void **, size_t, size_t);
static size_t (*system_usable_size)(void *);
static LibraryTest allocates;

bool mallocs_take_over(void *start) {
  size_t size;
  return start && (padded_may_have(start) || is_sandboxed) && padding_release(start, &size);
}

static void free_elsewhere(void *start) {
  if (!mallocs_take_over(start)) system_free(start);
}

static void *realloc_elsewhere(void *start, size_t size) {
  size_t old_size;
  if (!start || !padding_release(start, &old_size)) return system_realloc(start, size);
  void *moved = system_malloc(size);
  return moved ? memcpy(moved, start, MIN(size, old_size)) : NULL;
}

static size_t usable_size_for_program(void *start) {
  padding_forget(start);
  return system_usable_size(start);
}

static void *padded(void *start, size_t size, size_t padding, const void *maker, bool free_is_seen) {
  if (start && padding) padding_add(start, size, maker, free_is_seen);
  return start;
}

/* `delete` reaches `free` through libstdc++'s import, however it is called. */
static void *new_in_kernel(size_t size) {
  size_t padding = padding_for(size);
  return padded(system_new(size + padding), size, padding, CALLER, true);
}

static void *new_array_in_kernel(size_t size) {
  size_t padding = padding_for(size);
  return padded(system_new_array(size + padding), size, padding, CALLER, true);
}

#define C_HOOKS(suffix, free_is_seen)                                                                    \
  static void *malloc_##suffix(size_t size) {                                                            \
    size_t padding = padding_for(size);                                                                  \
    return padded(system_malloc(size + padding), size, padding, CALLER, free_is_seen);                   \
  }                                                                                                      \
  static void *calloc_##suffix(size_t count, size_t itemsize) {                                          \
    size_t size, padding = __builtin_mul_overflow(count, itemsize, &size) ? 0 : padding_for(size);       \
    void *start = padding ? system_calloc(1, size + padding) : system_calloc(count, itemsize);           \
    return padded(start, size, padding, CALLER, free_is_seen);                                           \
  }                                                                                                      \
  static void *realloc_##suffix(void *start, size_t size) {                                              \
    size_t padding = size ? padding_for(size) : 0; /* A size of 0 frees. */                              \
    return padded(realloc_elsewhere(start, size + padding), size, padding, CALLER, free_is_seen);        \
  }                                                                                                      \
  static void *aligned_alloc_##suffix(size_t alignment, size_t size) {                                   \
    size_t padding = padding_for(size);                                                                  \
    return padded(system_aligned_alloc(alignment, size + padding), size, padding, CALLER, free_is_seen); \
  }                                                                                                      \
  static int posix_memalign_##suffix(void **start, size_t alignment, size_t size) {                      \
    size_t padding = padding_for(size);                                                                  \
    int error = system_posix_memalign(start, alignment, size + padding);                                 \
    if (!error) padded(*start, size, padding, CALLER, free_is_seen);                                     \
    return error;                                                                                        \
  }

C_HOOKS(followed, true)
C_HOOKS(unfollowed, false)

/* A library that takes the address of `free` may have stored it before it was patched. */
static bool is_followed(const char *library) { return allocates(library) && !patch_takes_address(library, "free"); }
static bool is_unfollowed(const char *library) { return allocates(library) && patch_takes_address(library, "free"); }

#define C_IMPORT(name, suffix) {#name, name##_##suffix, (void **)&system_##name, is_##suffix, 0}
#define C_IMPORTS(suffix)                                                                                         \
  C_IMPORT(malloc, suffix), C_IMPORT(calloc, suffix), C_IMPORT(realloc, suffix), C_IMPORT(aligned_alloc, suffix), \
      C_IMPORT(posix_memalign, suffix)

void mallocs_watch(LibraryTest allocate, LibraryTest unhooked) {
  static Import freeing[] = {
      {"free", free_elsewhere, (void **)&system_free, NULL, 0},
      {"realloc", realloc_elsewhere, (void **)&system_realloc, NULL, 0},
      {"malloc_usable_size", usable_size_for_program, (void **)&system_usable_size, NULL, 0},
  };
  static Import in_c[] = {C_IMPORTS(followed), C_IMPORTS(unfollowed)};
  static Import in_cpp[] = {{"_Znwm", new_in_kernel, (void **)&system_new, NULL, 0},
                            {"_Znam", new_array_in_kernel, (void **)&system_new_array, NULL, 0}};
  if (!strstr(allocator_path, "/libc.so"))
    return unchecked("overruns of native code's own memory", "another allocator has replaced glibc's");
  int saved_errno = errno;
  allocates = in_cpp[0].wanted = in_cpp[1].wanted = allocate;
  freeing[0].wanted = unhooked;
  system_malloc = global_function("malloc");
  system_new = patch_symbol("libstdc++.so.6", "_Znwm");
  system_new_array = patch_symbol("libstdc++.so.6", "_Znam");
  patch_imports(freeing, COUNT(freeing)); /* First, so that no block is padded whose free would go unseen. */
  patch_imports(in_c, COUNT(in_c));
  if (system_new && system_new_array) patch_imports(in_cpp, COUNT(in_cpp));
  errno = saved_errno;
}
