/* Sees each tensor that autograd saves for backward, and each that it takes out again. */
#pragma once

#include "base/base.h"

bool autograd_watch(void);
