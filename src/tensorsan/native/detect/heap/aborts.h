/* out-of-bounds-write that glibc notices: it aborts when it finds its heap, or a function's stack, overwritten. */
#pragma once

/* Goes in front of the program's handler of SIGABRT. One that is installed later replaces it. */
void aborts_install(void);
