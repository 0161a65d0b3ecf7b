/* What the checks remember about one allocation. The arena only stores it, and clears it for each new owner. */
#pragma once

#include "view.h"

typedef struct Site Site;
typedef struct Block Block;
typedef struct Cause Cause;
typedef struct Shadow Shadow;

/* Names one allocation, as opposed to whatever uses its slot later. */
typedef struct {
  Block *block;
  uint32_t generation;
} BlockRef;

/* Where a block's bad values come from. See causes.h. */
typedef struct {
  const Site *origin; /* The line that allocated the memory. */
  const Cause *cause; /* The first call that computed with it, or NULL while it has only been copied. */
} Mark;

typedef enum { COPY_NONE, COPY_UNREAD, COPY_WRITTEN } CopyState;

typedef struct {
  bool from_numpy;
  bool seen_by_torch;
  bool shared_with_numpy;
  bool contested;         /* Threads that we do not see may write to it at any time. */
  bool address_forgotten; /* The table of addresses no longer has every view that was handed out. */
  bool address_pending;   /* Python has its address as a number, and no call has been given that yet. */
  uint8_t copy_state;
  uint8_t ndim;

  const DType *poisoned_as;  /* Set while it may hold the pattern, or values computed from it. */
  Shadow *shadow;            /* See shadow.h. */
  Span handed;               /* Holds every view of it that foreign code has been given or has returned. */
  uint64_t address_taken_at; /* When the program last asked for the address of all of it, in ticks. */
  uint64_t last_read;        /* In ticks. */

  const Site *made, *exposed, *freed;
  const Site *lent_at; /* Where a tensor borrowed it from an array. */
  const char *made_by, *exposed_by, *freed_by;
  uint64_t made_in; /* The serial number of the call. */
  const DType *dtype;

  /* The rest means something only while the field that it belongs to is set, and is not cleared. */
  int64_t shape[MAX_DIMS];
  struct {
    Mark mark;
    size_t witness; /* No poison lies before this offset. */
    uint16_t scans;
    bool is_lazy;    /* Pages that nothing has touched are still to be filled. */
    bool was_handed; /* To foreign code. */
  } poison;
  struct {
    BlockRef source;
    const Site *maker, *caller, *writer, *culprit;
    const char *written_by;
    bool seems_a_view; /* Not a conversion or a gather, which everyone knows to copy. */
    uint64_t written_at, written_in;
  } copy;
} Life;

#define LIFE_CLEARED_BYTES offsetof(Life, shape)
