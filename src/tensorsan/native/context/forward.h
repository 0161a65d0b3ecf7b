/* Remembers which line made each autograd node, so that a fault in backward can show its forward line. */
#pragma once

#include "context/threads.h"

void forward_note(const Thread *thread, int64_t sequence, const Site *site);
/* NULL if it is forgotten, or if two threads used that number. */
const Site *forward_site(int64_t sequence);
