#include "detect/replay.h"

#include "base/process.h"
#include "memory/arena.h"

bool replay_fork(Sandbox *sandbox, const Span *keep, size_t keep_count) {
  bool is_first = !is_sandboxed;
  arena_pause();
  bool has_forked = sandbox_fork(sandbox, keep, keep_count);
  if (!has_forked || sandbox->pid) {
    arena_resume();
    return has_forked;
  }
  fork_run_handlers(); /* One of them resumes the arena. */
  options.on_error = ON_ERROR_STOP;
  if (is_first) sandbox_serialise_openmp();
  return true;
}
