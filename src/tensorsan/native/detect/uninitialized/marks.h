/* What the detector of uninitialized memory remembers about each block. */
#pragma once

#include "context/sites.h"
#include "memory/arena.h"

typedef struct Cause Cause;
typedef struct Shadow Shadow;

/* Where a block's bad values come from. See causes.h. */
typedef struct {
  const Site *origin; /* The line that allocated the memory. */
  const Cause *cause; /* The first call that computed with it, or NULL while it has only been copied. */
} Mark;

typedef struct {
  const DType *dtype; /* Of the pattern. Set while the block may hold that, or values computed from it. */
  Shadow *shadow;     /* See shadow.h. */
  /* These mean something only while `dtype` is set. */
  Mark mark;
  size_t first_offset; /* No pattern lies before it. */
  uint32_t scans;
  bool is_lazy;    /* Pages that nothing has touched are still to be filled. */
  bool was_given;  /* To foreign code. */
  bool has_copies; /* Other memory may hold the same unwritten elements. */
} Uninit;

/* As BLOCK_STATE would, for all the files of this folder. */
extern size_t uninit_offset;
static inline Uninit *uninit_of(const Block *block) { return (Uninit *)(block->state + uninit_offset); }

static inline bool has_mark(const Block *block) {
  return block && (uninit_of(block)->dtype || uninit_of(block)->shadow);
}
