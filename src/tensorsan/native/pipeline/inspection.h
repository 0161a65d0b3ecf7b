/* The calls that Python takes a closer look at. */
#pragma once

#include "context/threads.h"

/* For a foreign call. Python may replay it. */
void inspect_call(Thread *thread, Call *call);

/* An extension that has been called may have put steps of its own into autograd's graph. The first asks for a search
 * at the thread's next backward pass, and the second tells whether that was asked for, once. */
void inspection_request_backward(Thread *thread);
bool inspection_take_backward_request(Thread *thread);
