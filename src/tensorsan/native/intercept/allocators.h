/* Puts the arena under torch's and NumPy's CPU allocators. What they allocated before stays theirs to free. */
#pragma once

#include "base/base.h"

bool allocators_take_torch(void);
/* `table` is the capsule of NumPy's C API. */
bool allocators_take_numpy(PyObject *table);
/* Whether NumPy asks for huge pages for its large arrays. */
void allocators_set_huge_pages(bool for_empty, bool for_zeros);
/* Frees the data of a tensor or an array. False if it is not in the arena. */
bool allocators_release(void *data);
