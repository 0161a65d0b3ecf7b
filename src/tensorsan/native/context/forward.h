/* Remembers which line made each autograd node, so that a fault in backward can show its forward line. */
#pragma once

#include "context/threads.h"

void forward_note(Thread *thread, int64_t sequence, const Site *site);
/* NULL if it is forgotten, or if two threads used that number. */
const Site *forward_site(int64_t sequence);
/* On a GPU, backward has threads of its own. They run no line of the program, so the forward line stands in. NULL
 * outside backward. */
const Site *forward_stand_in(Thread *thread);
/* On a GPU, a package's backward runs on a thread with no line of the user's. The forward line then stands in for
 * `here`. Otherwise NULL. */
const Site *forward_in_place_of(Thread *thread, const Site *here);
