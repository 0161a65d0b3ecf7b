/* Places in Python code, read from a thread's frames without the GIL.
 *
 * That is safe for the calling thread, and for a thread that waits in a native call: its frames stand still. */
#pragma once

#include "base/base.h"

typedef enum {
  OWNER_RUNTIME, /* Python, torch, NumPy, tensorsan, and generated code. */
  OWNER_PACKAGE, /* Another installed package. */
  OWNER_USER,
} Owner;

#define PACKAGE_FRAMES 6

typedef struct Code Code;

/* Lives as long as the process, unlike the code object that it describes. */
typedef struct Site {
  const struct Site *next; /* With the same hash. */
  const Code *code;
  const char *file, *function;
  int instruction, line, end_line, column, end_column; /* Columns count bytes, and are -1 if unknown. */
  Owner owner;
  /* These are for a traced site: the source that a line of generated code was made from. It has no frame. */
  bool is_traced;
  const struct Site *caller; /* When it was traced. */
  const struct Site *fused;  /* The next of the other places that the line was made from. */
  const char *generated_file;
  int generated_line;
} Site;

typedef const void *Frame;

/* `path` is a file, or a folder if it ends in a slash. Generated code is a part of the runtime. */
void sites_add_runtime(const char *path);
void sites_add_generated(const char *path);
/* Returns a lasting copy of a traced site, of which `file`, `function`, the position and the links are given. */
const Site *sites_keep_traced(Site site);
/* From now on, this line of generated code counts as the traced site, or as itself if that is NULL.
 * With an `argument`, counted from 1, that holds only for what the line's kernel does with that argument. */
void sites_trace(const char *file, int line, int argument, const Site *site);
/* If the stack starts in such a line, makes it start where that argument is used. Returns the new count. */
int sites_focus(const Site **stack, int count, int most, int argument);
/* Whether the memory for sites is used up, so that code which is new has none. */
bool sites_are_full(void);
/* What the frames of this one code object do counts as their callers' doing. */
void sites_hide(PyObject *code);

/* The calling thread's, or NULL. */
PyThreadState *python_thread_state(void);
bool python_has_other_threads(void);

/* Needs the GIL. */
void sites_init(void);
Frame frame_of(PyThreadState *state);
Frame frame_current(void);
Frame frame_caller(Frame frame);

const Site *site_at(Frame frame);
/* The innermost place in the user's own code; failing that, in a package; failing that, any. */
const Site *site_of_user(Frame innermost);
/* The sites that a report shows of this stack, innermost first. Returns how many. */
int sites_of_stack(Frame innermost, const Site **stack, int most);
/* The sites in installed packages that lie inside the first of those. */
int sites_of_packages(Frame innermost, const Site **stack, int most);
/* Whether compiled code, and not the user's own, has led to this frame. */
bool site_is_in_compiled_code(Frame innermost);
/* Whether the call that the calling thread is making is a statement of its own. Needs the GIL. */
bool site_discards_result(void);

static inline bool site_same_line(const Site *a, const Site *b) {
  if (!a || !b || a->line != b->line) return false;
  return a->code == b->code || ((a->is_traced || b->is_traced) && !strcmp(a->file, b->file));
}
static inline uint64_t site_hash(const Site *site) { return site ? mix_text((uint64_t)site->line, site->file) : 0; }

/* Tells sites apart cheaply and, unlike their addresses, alike in every run. */
static inline uint64_t site_number(const Site *site) {
  if (!site) return 0;
  return mix(mix(0, (uint64_t)site->line << 32 | (uint32_t)site->instruction), (uint64_t)site->end_column);
}

static inline const Site *site_current(void) { return site_of_user(frame_current()); }

/* For a sandbox that runs no fork handlers. */
void sites_unlock(void);
