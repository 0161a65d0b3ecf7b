/* Passes marks through a call into foreign code, of which only the outputs can tell what it did. See causes.h. */
#pragma once

#include "context/threads.h"

void foreign_flow_start(Thread *thread, Call *call);
void foreign_flow_end(Thread *thread, Call *call);

/* What replays of the running call have shown to depend on the pattern in the argument at `source`. */
/* Its result, where that is a number. */
void foreign_flow_expect_number(Thread *thread, const char *source);
/* Those elements of the argument at `target`, or of result number `index` if that is NULL, whose flags are set. */
void foreign_flow_expect_elements(Thread *thread, const char *source, const char *target, int index, const char *flags,
                                  size_t count);

/* The same around a generated kernel. */
void generated_flow_start(Thread *thread, Call *call);
void generated_flow_end(Thread *thread, Call *call);
