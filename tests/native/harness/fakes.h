/* Stands in for the parts of the core that need Python or torch. */
#pragma once

#include "context/sites.h"
#include "context/tensors.h"

typedef struct {
  char *data;
  size_t bytes;
} Storage;

/* It has one dimension. */
typedef struct TensorImpl {
  Storage *storage;
  uint32_t *version;
  int64_t ndim, offset, size, stride; /* In elements. */
  const DType *dtype;
  int device;
  bool is_sparse, is_address;
} Tensor;

enum { TAG_TENSOR = 1, TAG_LIST, TAG_INT, TAG_DOUBLE, TAG_BOOL };

View view_of(const Tensor *tensor);
static inline Value boxed(Tensor *tensor) { return (Value){.pointer = tensor, .tag = TAG_TENSOR}; }

/* A thread has one frame, once it has come to a line. Until then it is a worker that Python does not know. */
void frame_move_to(const Site *site);

#define HERE                                                  \
  ({                                                          \
    static const Site site = {.code = (const Code *)__func__, \
                              .file = __FILE__,               \
                              .function = __func__,           \
                              .line = __LINE__,               \
                              .owner = OWNER_USER};           \
    frame_move_to(&site);                                     \
  })

/* What Python and torch answer. A scenario sets these. */
typedef struct {
  bool has_other_threads, is_raising, fills_empty, replays;
  long step_verdict;
  Span buffer;
} Answers;

extern Answers answers;
