/* Without markers each guarded block takes one of the process's mappings. This notices when the program needs them. */
#pragma once

/* Needs the GIL. */
void mappings_watch(void);
