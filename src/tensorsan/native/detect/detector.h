/* A detector is a file that fills in the hooks that it needs, and keeps its own state (see base/state.h).
 *
 *     DETECTOR(.order = ORDER_WARNINGS, .before_operator = check);
 *
 * The pipeline calls the hooks. None can count on the GIL, and no detector includes Python.h. */
#pragma once

#include "call/operands.h"
#include "memory/arena.h"

/* Detectors run from the lowest order to the highest. An error ends the process, so the surest evidence comes first. */
enum { ORDER_ERRORS = 100, ORDER_WARNINGS = 200, ORDER_LAST = 300 };

typedef enum { READ_BY_PYTHON, READ_BY_TORCH } Reader;

/* What an operator's call has. Most calls have little, and each detector that is passed over saves time. */
enum {
  HAS_WRITE = 1,    /* An operand that it may write to. */
  HAS_DATA = 2,     /* One whose elements it may touch. */
  HAS_BROKEN = 4,   /* One that is not sound. */
  HAS_NO_BLOCK = 8, /* One on the host that it may touch or rebind, and that lies outside the arena. */
  HAS_DEVICE = 16,  /* One on a GPU. */
  HAS_VIEW = 32,    /* A first one of which it uses only the layout. */
  HAS_RULE = 64,    /* A rule in Python. */
};

typedef struct Detector {
  int order;
  bool in_light_mode; /* Light mode sees no operators, and only these detectors see its foreign calls. */
  unsigned needs_any; /* If set, the next two hooks get only the calls that have one of these. */

  /* Around one of torch's own operators. This is the hot path. For `outputs`, see `operator_outputs`. */
  void (*before_operator)(Thread *thread, Call *call, Values inputs);
  void (*after_operator)(Thread *thread, Call *call, Values outputs);
  /* After that, for each result that has memory on the host which the operator allocated. */
  void (*on_new_result)(Thread *thread, Call *call, const Operand *result);

  /* Around a foreign call. Python may replay it between the first two. */
  void (*before_replays)(Thread *thread, Call *call);
  void (*before_foreign)(Thread *thread, Call *call);
  void (*after_foreign)(Thread *thread, Call *call);

  /* Around a kernel that Inductor has generated. It knows its operands' layouts, and keeps no address. */
  void (*before_generated)(Thread *thread, Call *call);
  void (*after_generated)(Thread *thread, Call *call);

  /* An address escapes other than to a foreign call. */
  void (*on_escape)(Thread *thread, Block *block, const View *view, Escape how);
  /* Something that is no operator may read the block. */
  void (*on_read)(Thread *thread, Block *block, const View *view, Reader reader);
  /* `thread` and `call` may be NULL. */
  void (*on_free)(Thread *thread, const Call *call, Block *block);
  void (*on_device_free)(const void *storage);
  /* For each block that is alive as the program ends. Daemon threads may still be using it. */
  void (*at_exit)(BlockRef block);

  /* Operators cease to be seen, or are seen again, so what is known about them goes stale. The first is for each live
   * block. Other threads may be inside calls. */
  void (*on_block_gap)(Thread *thread, BlockRef block);
  void (*on_gap)(void);

  /* If set, none of its hooks is called until this has been true at a `detectors_refresh`. */
  bool (*is_wanted)(void);
  bool is_on;
  struct Detector *next;
} Detector;

#define MAX_DETECTORS 32
#define HOOK_INDEX(hook) (offsetof(Detector, hook) / sizeof(void *))

/* For each hook, the detectors that have it and are on, up to a NULL. Walking all of them would show in each call. */
extern const Detector *const *_Atomic detectors_with[HOOK_INDEX(is_wanted)];
void detector_add(Detector *detector);
void detectors_refresh(void);

#define DETECTOR(...)                                                      \
  static Detector this_detector;                                           \
  AT_LOAD static void add_detector(void) { detector_add(&this_detector); } \
  static Detector this_detector = {__VA_ARGS__}

/* Calls a hook of each detector that has it. */
#define FOR_DETECTORS(each, hook) for (const Detector *const *each = detectors_with[HOOK_INDEX(hook)]; *each; each++)
#define DETECT(hook, ...) \
  FOR_DETECTORS (each, hook) (*each)->hook(__VA_ARGS__)

#define DETECT_OPERATOR(hook, thread, call, values) \
  FOR_DETECTORS (each, hook)                        \
    if (!(*each)->needs_any || (*each)->needs_any & (call)->has) (*each)->hook(thread, call, values)

/* An operator's results. Most hooks do not need them, so they are listed only when one asks. */
static inline Operands *operator_outputs(Call *call, Values outputs) {
  if (!call->outputs.count) operands_list_outputs(call, outputs);
  return &call->outputs;
}
