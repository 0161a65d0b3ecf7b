/* The table of hooks that Python can put around a native function, by name. */
#pragma once

#include <Python.h>

#include "intercept/wrappers.h"

/* NULL if there is none. */
const Hook *hook_named(const char *name);
