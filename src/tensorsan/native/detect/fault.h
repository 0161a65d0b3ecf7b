/* Turns a hardware fault into an event: who touched what, in which call, near which blocks. */
#pragma once

void fault_install(void);
