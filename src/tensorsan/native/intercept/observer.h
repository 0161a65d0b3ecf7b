/* Sees every operator on every thread, through the hook that torch's profiler uses. */
#pragma once

#include "base/base.h"

typedef enum {
  OBSERVER_OFF,
  OBSERVER_PROBING, /* Passes the calling thread's raw records to Python, which measures their layout. */
  OBSERVER_ON,
} ObserverMode;

bool observer_set_mode(ObserverMode mode);
