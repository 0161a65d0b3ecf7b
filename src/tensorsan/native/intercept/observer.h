/* Sees every operator on every thread, through the hook that torch's profiler uses. */
#pragma once

#include "base/schema.h"

bool observer_set_mode(ObserverMode mode);
