#include "os/stack.h"

#include "base/base.h"

static const void *first_hidden, *last_hidden;

void stack_hide(const void *innermost, const void *outermost) {
  first_hidden = innermost;
  last_hidden = outermost;
}

int stack_trim(void **frames, int count) {
  int kept = 0;
  bool is_hidden = false;
  for (int i = 0; i < count; i++) {
    const void *frame = frames[i];
    is_hidden |= first_hidden && frame == first_hidden;
    if (!is_hidden) frames[kept++] = frames[i];
    is_hidden &= frame != last_hidden;
  }
  return kept;
}
