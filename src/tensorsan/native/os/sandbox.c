#include "os/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/process.h"
#include "os/confine.h"
#include "os/patch.h"

#define PLACEMENT_GUARD (16 * MIB)
#define OMP_PAUSE_SOFT 1
#define LOOK_MILLISECONDS 20
#define SLEEPING_LOOKS 10
#define MAX_LOOKS (300 * 1000 / LOOK_MILLISECONDS) /* For a child that neither runs nor sleeps, as on a dead disk. */

static int own_output = -1;

static int note_openmp(struct dl_phdr_info *info, size_t size UNUSED, void *context) {
  const char ***next = context, *name = strrchr(info->dlpi_name, '/');
  if (name && strstr(name, "omp") && !**next) *(*next)++ = info->dlpi_name;
  return 0;
}

/* Calls a function of one int in each OpenMP runtime that has it. */
static void call_openmp(const char *name, int argument) {
  const char *paths[16] = {[15] = ""}, **end = paths;
  dl_iterate_phdr(note_openmp, &end);
  for (const char **path = paths; path < end; path++) {
    void (*function)(int) = patch_symbol(*path, name);
    if (function) function(argument);
  }
}

void sandbox_serialise_openmp(void) {
  call_openmp("omp_set_max_active_levels", 0);
  call_openmp("omp_set_num_threads", 1);
}

void sandbox_dismiss_openmp(void) { call_openmp("omp_pause_resource_all", OMP_PAUSE_SOFT); }

/* An empty line, which readers of the output skip. */
static void show_life(void) { confine_bypass(SYS_write, own_output, (long)"\n", 1, 0); }

void sandbox_signal_mask(sigset_t *mask) {
  sigfillset(mask);
  for (const int *number = (const int[]){SIGSEGV, SIGBUS, SIGSYS, SIGILL, SIGFPE, 0}; *number; number++)
    sigdelset(mask, *number);
}

/* If memory runs out, the kernel is to end the sandbox and not the program. */
static void volunteer_for_oom(void) {
  int score = open("/proc/self/oom_score_adj", O_WRONLY);
  if (score >= 0) {
    confine_bypass(SYS_write, score, (long)"1000", 4, 0);
    close(score);
  }
}

static void enter(pid_t parent, int output, const Span *keep, size_t keep_count) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  own_output = output;
  bool is_confined = is_sandboxed;
  is_sandboxed = true;
  if (!is_confined && !confine_descriptors(output)) _exit(SANDBOX_UNAVAILABLE);
  show_life();
  if (!is_confined) volunteer_for_oom();
  if (!is_confined && (!confine_memory(keep, keep_count) || !confine_system_calls())) _exit(SANDBOX_UNAVAILABLE);
  prctl(PR_SET_DUMPABLE, 0); /* Unlike RLIMIT_CORE, this also keeps a crash from the system's crash reporter. */
  sigset_t mask;
  sandbox_signal_mask(&mask);
  sigprocmask(SIG_SETMASK, &mask, NULL);
}

bool sandbox_fork(Sandbox *sandbox, const Span *keep, size_t keep_count) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return false;
  /* A signal to the process group must not run the program's handler twice. */
  sigset_t blocked, before;
  sigfillset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pid_t parent = getpid(), child = (pid_t)confine_bypass(SYS_clone, 0, 0, 0, 0);
  int error = errno;
  *sandbox = (Sandbox){.pid = child, .pipe = ends[!child]};
  close(ends[!!child]);
  if (!child) {
    enter(parent, ends[1], keep, keep_count);
    return true;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (child < 0) {
    close(ends[0]);
    errno = error;
    return false;
  }
  /* Until the child has dropped its descriptors, it keeps the program's file locks held and its pipes open. */
  for (char sign; read(ends[0], &sign, 1) < 0 && errno == EINTR;) continue;
  return true;
}

static int open_own(int folder, const char *path) {
  return (int)confine_bypass(SYS_openat, folder, (long)path, O_RDONLY | O_CLOEXEC, 0);
}

/* The state letter in a process's or a thread's folder of /proc, or 0. `seconds` is its time on the processor. */
static char read_state(int parent_folder, const char *name, double *seconds) {
  char text[512] = {0};
  int folder = open_own(parent_folder, name), file = folder < 0 ? -1 : open_own(folder, "stat");
  char *field = file >= 0 && read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  if (folder >= 0) close(folder);
  if (file >= 0) close(file);
  if (!field) return 0;
  char state = field[2];
  field += 3;
  *seconds = 0;
  for (int number = 4; number <= 16; number++) { /* In proc(5), utime is field 14 and cutime is 16. */
    long ticks = strtol(field, &field, 10);
    if (number == 14 || number == 16) *seconds += (double)ticks / (double)sysconf(_SC_CLK_TCK);
  }
  return state;
}

/* A thread that waits for a processor or a disk is not asleep, so a busy machine makes no difference. */
static bool is_sleeping(const char *process) {
  int folder = open_own(AT_FDCWD, process), tasks = folder < 0 ? -1 : open_own(folder, "task");
  bool asleep = tasks >= 0;
  double unused;
  _Alignas(struct dirent64) char entries[512];
  for (long bytes; asleep && (bytes = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0;)
    for (char *at = entries; asleep && at < entries + bytes; at += ((struct dirent64 *)at)->d_reclen) {
      const char *name = ((struct dirent64 *)at)->d_name;
      asleep = *name == '.' || read_state(tasks, name, &unused) == 'S';
    }
  if (folder >= 0) close(folder);
  if (tasks >= 0) close(tasks);
  return asleep;
}

static void look(Sandbox *sandbox, double max_seconds, bool is_silent) {
  char process[32];
  snprintf(process, sizeof process, "/proc/%d", sandbox->pid);
  double seconds = 0;
  bool sleeps = read_state(AT_FDCWD, process, &seconds) == 'S' && is_silent && is_sleeping(process);
  sandbox->sleeping_looks = sleeps ? sandbox->sleeping_looks + 1 : 0;
  if (sandbox->sleeping_looks == SLEEPING_LOOKS) sandbox->given_up = SANDBOX_STUCK;
  if (seconds > max_seconds || (is_silent && ++sandbox->looks == MAX_LOOKS)) sandbox->given_up = SANDBOX_SLOW;
}

ssize_t sandbox_read(Sandbox *sandbox, void *buffer, size_t size, double max_seconds) {
  struct pollfd pipe = {.fd = sandbox->pipe, .events = POLLIN};
  struct timespec pause = {.tv_nsec = LOOK_MILLISECONDS * 1000000};
  long ready = confine_bypass(SYS_ppoll, (long)&pipe, 1, (long)&pause, 0);
  /* Signals may come faster than the looks, so the wait goes on for the time that the kernel says is left. */
  while (ready < 0 && errno == EINTR) ready = confine_bypass(SYS_ppoll, (long)&pipe, 1, (long)&pause, 0);
  ssize_t bytes = ready ? read(sandbox->pipe, buffer, size) : 0;
  if (ready && bytes <= 0) {
    sandbox->has_ended = true;
    return -1;
  }
  if (!bytes && is_sandboxed) show_life(); /* Waiting for a child is not being stuck. */
  if (bytes <= 1) look(sandbox, max_seconds, !bytes);
  return sandbox->given_up ? -1 : bytes;
}

int sandbox_end(Sandbox *sandbox, double *seconds) {
  close(sandbox->pipe);
  if (!sandbox->has_ended) confine_bypass(SYS_kill, sandbox->pid, SIGKILL, 0, 0);
  int status = 0;
  struct rusage used = {0};
  /* On a busy machine a child may take long to end, and a sandbox that slept until then would seem to be stuck. */
  int options = __WALL | (is_sandboxed ? WNOHANG : 0);
  for (long ended, naps = 1; (ended = wait4(sandbox->pid, &status, options, &used)) <= 0; naps++) {
    if (ended && errno != EINTR) break;
    if (is_sandboxed && naps % 16 == 0) show_life();
    confine_bypass(SYS_ppoll, 0, 0, (long)&(struct timespec){.tv_nsec = 200000}, 0);
  }
  *seconds = (double)used.ru_utime.tv_sec + (double)used.ru_utime.tv_usec / 1e6;
  if (sandbox->given_up) return sandbox->given_up;
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  return WTERMSIG(status) == SIGSYS ? SANDBOX_REFUSED : -WTERMSIG(status); /* A thread may have blocked the trap. */
}

int sandbox_finish(Sandbox *sandbox, void *answer, size_t size, double max_seconds, size_t *length) {
  *length = 0;
  for (ssize_t bytes; (bytes = sandbox_read(sandbox, (char *)answer + *length, size - *length, max_seconds)) >= 0;)
    *length += (size_t)bytes;
  double seconds;
  return sandbox_end(sandbox, &seconds);
}

char *sandbox_place(Span bytes, bool at_start) {
  size_t size = span_bytes(bytes), body = round_up(size, page_size);
  char *start = mmap(NULL, body + 2 * PLACEMENT_GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return NULL;
  start += PLACEMENT_GUARD;
  if (mprotect(start, body, PROT_READ | PROT_WRITE)) return NULL;
  return memcpy(at_start ? start : start + body - size, bytes.start, size);
}
