/* Hooks on `malloc` and `new` in foreign code, and on the frees of everyone else. See detect/heap/padding.h. */
#pragma once

#include "base/base.h"

typedef bool (*LibraryTest)(const char *library);

/* Pads the blocks of the libraries that `allocate`. The `free` of those that are `unhooked` gets a hook here. */
void mallocs_watch(LibraryTest allocate, LibraryTest unhooked);
/* Each other hook on `free` or `delete` starts with this. If it returns true, the block must not be freed. */
bool mallocs_take_over(void *start);
