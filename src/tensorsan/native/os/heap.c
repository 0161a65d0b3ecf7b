#include "os/heap.h"

#include "base/process.h"
#include "os/patch.h"

void (*system_free)(void *);
const char *allocator_path;

static size_t (*usable_size)(void *);
static void *address_of_free;

void *global_function(const char *name) { return patch_definition(patch_symbol(NULL, name), name); }

bool heap_is_known(void) {
  if (system_free) return usable_size;
  address_of_free = patch_symbol(NULL, "free");
  system_free = global_function("free");
  void *size = global_function("malloc_usable_size");
  allocator_path = patch_library_of(system_free);
  if (allocator_path && patch_library_of(size) == allocator_path) usable_size = size;
  if (!usable_size)
    unchecked("use after free on memory from malloc and new",
              "another allocator has replaced malloc, and it has no malloc_usable_size");
  return usable_size;
}

bool heap_is_free(const void *function) {
  return usable_size && (function == address_of_free || function == (void *)system_free);
}

Span heap_span(void *pointer) { return (Span){pointer, (char *)pointer + usable_size(pointer)}; }
