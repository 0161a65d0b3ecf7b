/* Hooks on the ways in which a mapping is given up. See memory/unmapped.h. */
#pragma once

#include "intercept/wrappers.h"

/* For the methods of `mmap.mmap` that may unmap its memory. */
PyObject *hook_unmap(Invocation *invocation);
/* Learns that type from an open object, and watches its destructor. False if its layout is not the known one. */
bool mappings_watch_python(PyObject *sample);
/* `munmap` in these libraries. */
void mappings_watch_native(bool (*wanted)(const char *library));
