/* Turns a hardware fault into an event: who touched what, in which call, near which blocks. */
#pragma once

void fault_install(void);
/* For a child that no fork handler runs in. */
void fault_after_fork(void);
