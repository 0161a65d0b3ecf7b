/* When operators cease to be seen, nothing can keep the pattern from doing harm. So what is left of it becomes zeros.
 */
#pragma once

#include "context/threads.h"

void uninit_withdraw(Thread *thread, BlockRef block);
