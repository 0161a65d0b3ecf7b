#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/base.h"

#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()

static inline size_t below(uint64_t *seed, size_t limit) { return (*seed = mix(*seed, 12345)) % limit; }
