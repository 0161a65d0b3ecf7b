/* Lets Python add to new evidence what only it can see. */
#pragma once

#include "context/threads.h"

/* Describes what `thread` has recorded since the last time, or with NULL, what any has. Needs the GIL. */
void surroundings_describe(const Thread *thread);
