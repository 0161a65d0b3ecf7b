/* Lets a file keep state of its own in each block, call or thread, without those structs knowing of it.
 *
 * Each of them has some bytes named `state`. A file reserves its part of them as the library loads. */
#pragma once

#include <stdlib.h>

#include "base/base.h"

typedef struct {
  size_t used, capacity;
} StateLayout;

static inline size_t state_reserve(StateLayout *layout, size_t bytes) {
  size_t offset = layout->used;
  layout->used += round_up(bytes, sizeof(void *));
  if (layout->used > layout->capacity) abort();
  return offset;
}

/* Defines `Type *name(const Owner *)`. */
#define DEFINE_STATE(Owner, layout, Type, name)                                                      \
  static size_t name##_offset;                                                                       \
  AT_LOAD static void name##_reserve(void) { name##_offset = state_reserve(&layout, sizeof(Type)); } \
  static inline Type *name(const Owner *owner) { return (Type *)(owner->state + name##_offset); }
