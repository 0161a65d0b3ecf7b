/* The NaNs in a view of floats. Those with the pattern's payload are tensorsan's own. */
#pragma once

#include "base/view.h"

typedef enum {
  NAN_UNTOUCHED = 1, /* The pattern as it was filled in, which is signalling. */
  NAN_COMPUTED = 2,  /* The same made quiet, as arithmetic does. */
  NAN_DEFAULT = 4,   /* What 0/0 and float("nan") give. */
  NAN_OTHER = 8,
  NAN_OWN = NAN_UNTOUCHED | NAN_COMPUTED,
} NanSorts;

/* Whether the dtype's pattern is a NaN. */
static inline bool dtype_has_nans(const DType *dtype) { return dtype->float_size > 1; }

NanSorts nans_in(const View *view);
/* Turns each NaN of the given sorts into `sort`, which is one of the two own. Safe while other threads write. */
void nans_replace(const View *view, NanSorts sorts, NanSorts sort);
/* Whether a Python float came from the pattern of float32 or float64. */
bool nan_is_own(double number);
