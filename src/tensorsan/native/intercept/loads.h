/* Records which libraries the process loads, from which line, and which of them are in the global search scope.
 * The loading stays the loader's business, and the judging is done by whoever reads the log. All need the GIL. */
#pragma once

#include "base/schema.h"

/* Records the libraries that are new since the last time. */
void loads_notice(Occasion when);
/* A function like `function`, which loads a library, with an event before and after it. */
PyObject *loads_around(PyObject *function);
/* The architectures of the visible GPUs, such as 86. Empty unless the program itself has started the driver. */
PyObject *loads_gpus(void);
