#include "margins.h"

#include <sys/uio.h>
#include <unistd.h>

#define MARGIN_BYTES 64
#define HEADER_BYTES 128 /* A .npy file's. torch's shared files have a shorter one, or none. */

_Static_assert(MAX_ARGUMENTS <= 64, "each argument needs a bit");

typedef enum { MARGIN_NONE, MARGIN_ZERO, MARGIN_WRITTEN } Margin;

static Margin margin_of(const Argument *argument) {
  static const char zeros[MARGIN_BYTES];
  const View *view = &argument->view;
  if (argument->block.block || argument->broken || view->base - page_start(view->base) > HEADER_BYTES)
    return MARGIN_NONE;
  char copy[MARGIN_BYTES], *end = view->base + view->storage_bytes;
  size_t bytes = LESSER(sizeof copy, -(uintptr_t)end & (page_size - 1));
  /* The kernel does the reading, because the mapping may be gone or its file cut short. */
  if (!bytes || process_vm_readv(getpid(), &(struct iovec){copy, bytes}, 1, &(struct iovec){end, bytes}, 1, 0) < 0)
    return MARGIN_NONE;
  return memcmp(copy, zeros, bytes) ? MARGIN_WRITTEN : MARGIN_ZERO;
}

uint64_t margins_find(const Arguments *arguments) {
  uint64_t found = 0;
  for (int i = 0; !settings.sandboxed && i < arguments->count; i++)
    found |= (uint64_t)(margin_of(&arguments->items[i]) == MARGIN_ZERO) << i;
  return found;
}

bool margins_are_written(const Arguments *arguments, uint64_t found) {
  for (; found; found &= found - 1)
    if (margin_of(&arguments->items[__builtin_ctzll(found)]) == MARGIN_WRITTEN) return true;
  return false;
}
