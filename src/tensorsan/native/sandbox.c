#include "sandbox.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "pages.h"
#include "patch.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define RESULT_REGISTER(context) (context)->uc_mcontext.gregs[REG_RAX]
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define RESULT_REGISTER(context) (context)->uc_mcontext.regs[0]
#endif

#define PLACEMENT_FENCE (16 * MIB)
#define CLONE3 435
#define OMP_PAUSE_SOFT 1
#define TICK_MICROSECONDS 100000
#define IDLE_MICROSECONDS 300
#define IDLE_TICKS 5

static volatile sig_atomic_t refused;
static Span sealed[256]; /* Shared memory that is now read-only. */
static size_t sealed_count;

/* Reading and writing are safe, because no descriptor leads outside and none can be opened for writing. */
static const int allowed[] = {
    SYS_read,
    SYS_write,
    SYS_readv,
    SYS_writev,
    SYS_pread64,
    SYS_pwrite64,
    SYS_lseek,
    SYS_close,
    SYS_fstat,
    SYS_newfstatat,
    SYS_statx,
    SYS_getdents64,
    SYS_readlinkat,
    SYS_faccessat,
    SYS_getcwd,
    SYS_pipe2,
    SYS_ppoll,
    SYS_pselect6,
    SYS_mmap,
    SYS_munmap,
    SYS_mremap,
    SYS_mprotect,
    SYS_madvise,
    SYS_msync,
    SYS_brk,
    SYS_futex,
    SYS_clone,
    SYS_wait4,
    SYS_exit,
    SYS_exit_group,
    SYS_set_robust_list,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_rt_sigreturn,
    SYS_sigaltstack,
    SYS_getpid,
    SYS_getppid,
    SYS_gettid,
    SYS_getuid,
    SYS_geteuid,
    SYS_getrandom,
    SYS_getrusage,
    SYS_getcpu,
    SYS_uname,
    SYS_sysinfo,
    SYS_times,
    SYS_clock_gettime,
    SYS_clock_getres,
    SYS_gettimeofday,
    SYS_nanosleep,
    SYS_clock_nanosleep,
    SYS_sched_yield,
    SYS_sched_getaffinity,
    SYS_prctl,
    SYS_get_mempolicy,
    SYS_mbind,
    SYS_restart_syscall,
    SYS_setitimer,
#ifdef SYS_rseq
    SYS_rseq,
#endif
#if defined(__x86_64__)
    SYS_stat,
    SYS_lstat,
    SYS_access,
    SYS_readlink,
    SYS_poll,
    SYS_select,
    SYS_time,
    SYS_arch_prctl,
#endif
};

/* Programs get by without these, so failing is no reason to distrust the run. clone3 falls back to clone. */
static const int unsupported[] = {CLONE3, SYS_ioctl, SYS_prlimit64, SYS_sched_setaffinity, SYS_fsync, SYS_fdatasync};

bool sandbox_take_refusal(void) {
  bool was_refused = refused;
  refused = false;
  return was_refused;
}

bool sandbox_caused(const char *fault_address) {
  for (size_t i = 0; i < sealed_count; i++)
    if (span_holds(sealed[i], fault_address)) return true;
  return refused;
}

static void on_refusal(int number, siginfo_t *info, void *context) {
  (void)number, (void)info;
  refused = true;
  RESULT_REGISTER((ucontext_t *)context) = -EPERM;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define SKIP_UNLESS(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)

static bool filter_system_calls(void) {
  static const struct sock_filter head[] = {
      LOAD(arch),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
      RETURN(SECCOMP_RET_TRAP),
      LOAD(nr),
      SKIP_UNLESS(SYS_openat, 4),
      LOAD(args[2]),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_ACCMODE | O_CREAT | O_TRUNC, 0, 1),
      RETURN(SECCOMP_RET_TRAP),
      RETURN(SECCOMP_RET_ALLOW),
      /* Only the commands about a descriptor's own flags: the others take locks or send signals. */
      SKIP_UNLESS(SYS_fcntl, 4),
      LOAD(args[1]),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, F_SETFL, 0, 1),
      RETURN(SECCOMP_RET_TRAP),
      RETURN(SECCOMP_RET_ALLOW),
  };
  struct sock_filter program[COUNT(head) + 2 * (COUNT(allowed) + COUNT(unsupported)) + 1],
      *next = mempcpy(program, head, sizeof head);
  for (size_t i = 0; i < COUNT(allowed) + COUNT(unsupported); i++) {
    bool allows = i < COUNT(allowed);
    *next++ = (struct sock_filter)SKIP_UNLESS(allows ? allowed[i] : unsupported[i - COUNT(allowed)], 1);
    *next++ = (struct sock_filter)RETURN(allows ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | ENOSYS);
  }
  *next = (struct sock_filter)RETURN(SECCOMP_RET_TRAP);
  return !sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_refusal, .sa_flags = SA_SIGINFO}, NULL) &&
         !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
         !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(program), program});
}

static bool cut_descriptors(int output) {
  int nothing = open("/dev/null", O_RDWR);
  DIR *listing = opendir("/proc/self/fd");
  if (nothing < 0 || !listing) return false;
  for (struct dirent *entry; (entry = readdir(listing));) {
    int descriptor = atoi(entry->d_name);
    if (*entry->d_name != '.' && descriptor != output && descriptor != dirfd(listing) && dup2(nothing, descriptor) < 0)
      return false;
  }
  return !closedir(listing);
}

static bool make_private(Span span) {
  span = (Span){page_start(span.start), page_start(span.end + page_size - 1)};
  size_t bytes = span_bytes(span);
  char *copy = pages_table(bytes);
  return copy &&
         mremap(memcpy(copy, span.start, bytes), bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, span.start) != MAP_FAILED;
}

static bool cut_shared_memory(const Span *keep, size_t keep_count) {
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps) return false;
  Span shared;
  char access[5];
  while (fscanf(maps, "%p-%p %4s%*[^\n]", (void **)&shared.start, (void **)&shared.end, access) == 3) {
    if (access[3] != 's' || access[1] != 'w') continue;
    if (mprotect(shared.start, span_bytes(shared), PROT_READ)) return false;
    if (sealed_count < COUNT(sealed)) sealed[sealed_count++] = shared;
    for (size_t i = 0; i < keep_count; i++)
      if (span_bytes(span_common(shared, keep[i])) && !make_private(span_common(shared, keep[i]))) return false;
  }
  return !fclose(maps);
}

static int note_openmp(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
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

static void ignore_programs_signals(void) {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int *number = (const int[]){SIGSEGV, SIGBUS, SIGSYS, SIGILL, SIGFPE, SIGABRT, SIGALRM, 0}; *number;
       number++)
    sigdelset(&blocked, *number);
  sigprocmask(SIG_SETMASK, &blocked, NULL);
}

static void on_tick(int number) {
  (void)number;
  static int64_t last;
  static int idle_ticks;
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  int64_t used = time.tv_sec * 1000000 + time.tv_nsec / 1000;
  idle_ticks = used - last < IDLE_MICROSECONDS ? idle_ticks + 1 : 0;
  last = used;
  if (idle_ticks == IDLE_TICKS) _exit(SANDBOX_STUCK);
}

static void watch_for_hang(bool watches) {
  struct timeval interval = {0, watches ? TICK_MICROSECONDS : 0};
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL);
}

pid_t sandbox_fork(int output, const Span *keep, size_t keep_count) {
  pid_t parent = getpid(), child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
  if (child && settings.sandboxed) watch_for_hang(false); /* From here on it waits for children of its own. */
  if (child) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  watch_for_hang(true);
  if (settings.sandboxed) return 0;
  settings.sandboxed = true;
  ignore_programs_signals();
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  if (!cut_descriptors(output) || !cut_shared_memory(keep, keep_count) || !filter_system_calls())
    _exit(SANDBOX_UNAVAILABLE);
  sandbox_serialise_openmp();
  return 0;
}

char *sandbox_place(Span bytes, bool at_start) {
  size_t size = span_bytes(bytes), body = round_up(size, page_size);
  char *start = mmap(NULL, body + 2 * PLACEMENT_FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED || mprotect(start += PLACEMENT_FENCE, body, PROT_READ | PROT_WRITE)) return NULL;
  return memcpy(at_start ? start : start + body - size, bytes.start, size);
}
