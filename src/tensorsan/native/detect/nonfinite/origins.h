/* The calls in which NaNs and infinities have begun. Hold `origins_lock` to change one, or to read its details. */
#pragma once

#include "base/survey.h"
#include "context/threads.h"

#define WHERE_FRAMES 12

/* A call, in a form that outlives it. */
typedef struct {
  const Site *stack[WHERE_FRAMES];
  const Site *package_frames[PACKAGE_FRAMES];
  int frame_count, package_frame_count;
  OptionalInt step;
  const char *name; /* Of the innermost call. */
  CallRecord call;  /* The one that the program has made. */
  char node[64];    /* The step of backward, or empty. */
  const Site *forward;
} Where;

/* `call` may be NULL. One of torch's own steps of backward has no line but that of its forward call. */
void where_take(Where *where, Thread *thread, Call *call);
static inline const Site *where_site(const Where *where) { return where->frame_count ? where->stack[0] : NULL; }

/* One for each line, operator, birth and source. They are never freed. */
typedef struct Origin {
  struct Origin *next, *older; /* With the same hash, and among all. */
  Sort sort;
  Birth birth;
  unsigned numeric; /* The operator's. */
  bool is_in_backward;
  struct Origin *source; /* The non-finite input that it was made from, if any. */
  bool blames_source;

  /* Of the latest time, until it has done harm. */
  uint64_t times;
  bool is_new; /* For `repro`, which clears it. */
  Where where;
  View view;
  int device;
  int64_t position, elements;
  double value;
  WitnessRecord inputs[MAX_WITNESSES + 1];
  int input_count;
  char *module, *refined;

  /* See fate.c. */
  struct {
    bool is_suspected, is_proven, is_reported;
    Harm harm;
    const Site *harmed;
    bool is_tested, is_dropped;
    const Site *tested;
    uint64_t tested_at;
  } fate;
} Origin;

extern Lock origins_lock;
extern Origin *newest_origin;

/* Finds or adds the one that has the fields of `like` down to `blames_source`. NULL if there is no memory. */
Origin *origin_at(const Where *where, const Origin *like);

static inline Origin *origin_blamed(Origin *origin) {
  while (origin->blames_source) origin = origin->source;
  return origin;
}

/* Whether a calculation has gone wrong, as opposed to a value that is meant, or exact, or missing from the data. */
static inline bool origin_is_accident(const Origin *origin) {
  return origin->birth >= BIRTH_OVERFLOW || (origin->is_in_backward && origin->birth == BIRTH_EXACT);
}

/* `calls` is room for what the record points to. `origin` may be NULL. */
OriginRecord origin_record(const Origin *origin, CallRecord calls[2]);

static inline int64_t bits_of(double number) {
  int64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}
