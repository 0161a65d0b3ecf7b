/* The process's own malloc, whichever library it comes from. */
#pragma once

#include "base/view.h"

/* Call this and never `free` by name, which may lead through the executable to our hook. */
extern void (*system_free)(void *);
/* The path of its library. */
extern const char *allocator_path;

/* False if it cannot tell the size of an allocation. Only `heap_is_free` may be used then. */
bool heap_is_known(void);
bool heap_is_free(const void *function);
Span heap_span(void *pointer);
/* What a name means in the global scope. */
void *global_function(const char *name);
