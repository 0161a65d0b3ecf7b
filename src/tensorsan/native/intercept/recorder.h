/* Lets Python record a program's native calls, and save the record before an error ends the process. For `repro`. */
#pragma once

/* From now on, handlers run around each hook that is recorded, and `on_stop` runs before an error ends the process. */
void recorder_start(void);
