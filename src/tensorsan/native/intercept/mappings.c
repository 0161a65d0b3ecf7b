#include "intercept/mappings.h"

#include <errno.h>
#include <sys/types.h>

#include "base/pages.h"
#include "base/process.h"
#include "memory/arena.h"
#include "os/patch.h"

static void *(*system_mmap)(void *, size_t, int, int, int, off_t);
static size_t limit;

/* It must act well before the limit, since the mappings that glibc makes for threads and for malloc pass us by. */
static void *mmap_for_program(void *start, size_t bytes, int protection, int flags, int file, off_t offset) {
  static atomic_size_t calls;
  if (++calls % (limit / 16 + 1) == 0 && !is_sandboxed && arena_takes_many_mappings()) {
    int saved_errno = errno;
    if (pages_count_mappings() > limit / 4 * 3) {
      arena_give_back_mappings();
      unchecked("reads, far writes and use after free on some tensors",
                "the program needed the mappings that their guard pages took, and this kernel has no "
                "MADV_GUARD_INSTALL (Linux 6.13); canaries still show small overruns");
    }
    errno = saved_errno;
  }
  return system_mmap(start, bytes, protection, flags, file, offset);
}

void mappings_watch(void) {
  static Import imports[] = {
      {.symbol = "mmap", .replacement = mmap_for_program, .original = (void **)&system_mmap},
      {.symbol = "mmap64", .replacement = mmap_for_program, .original = (void **)&system_mmap},
  };
  if (limit || arena_has_markers()) return;
  limit = pages_mapping_limit();
  patch_imports(imports, COUNT(imports));
}
