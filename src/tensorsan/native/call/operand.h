/* A tensor, an array or an address that a call gets or returns, on any device. Valid as C and as C++. */
#pragma once

#include "memory/allocation.h"

static inline bool use_writes(Use use) { return use >= USE_OVERWRITE; }

/* Only the memory of a sound operand may be touched. */
typedef enum {
  OPERAND_SOUND,
  OPERAND_MISFIT,      /* Its sizes, strides or offset do not fit its storage. */
  OPERAND_OVERREACHES, /* Its storage borrows from a block, and claims more than the block has. */
  OPERAND_DANGLES,     /* Its storage is in a block that has been freed. */
} Condition;

typedef struct Operand {
  View view;
  int device;
  Use use; /* USE_UNKNOWN where there is no schema. */
  Form form;
  Condition condition;
  int position, item; /* Which argument, and which item of a list. A result's position is -1. */
  const char *name;   /* In the schema, or NULL. */
  BlockRef block;     /* Empty outside the arena. */
  bool may_write;
  bool is_raced; /* See writers.h. */

  const struct TensorImpl *tensor; /* Valid only while the pipeline is at the call's start, or its end for a result. */
  const void *storage;             /* Its c10::StorageImpl, only to compare. */

  /* For foreign calls. */
  bool has_extent;     /* Its sizes came with it, here or to the operator that makes this call. An address has none. */
  bool is_inferred;    /* It is an address, and the view is the one that was most likely meant. */
  bool is_whole_block; /* It is an address, and which part of its block was meant is not known. */
  bool has_digest;     /* See foreign.h. */
  uint64_t digest;
  Span given_earlier; /* The part of its storage that native code may know of already. */
  char *address;      /* What was passed. */
  void **word;        /* Where that address is stored, so that a sandbox can move the data. */
  PyObject *object;   /* Borrowed, and valid only before the call. */
} Operand;

static inline bool operand_is_on_host(const Operand *operand) { return operand->device == DEVICE_HOST; }
static inline bool operand_is_read_only(const Operand *operand) { return operand->use == USE_READ; }

static inline OperandRecord operand_record(const Operand *operand) {
  OperandRecord record = {};
  record.is_set = true;
  record.position = operand->position;
  record.view = &operand->view;
  record.name = operand->name;
  record.device = gpu_of(operand->device);
  record.use = operand->use;
  record.form = operand->form;
  record.has_extent = operand->has_extent;
  record.is_whole_block = operand->is_whole_block;
  return record;
}
