#include "os/confine.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/pages.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define RESULT(machine) (machine).gregs[REG_RAX]
#define ARGUMENT(machine, index) (long)(machine).gregs[(const int[]){REG_RDI, REG_RSI, REG_RDX, REG_R10}[index]]
#define STATX 332
#define RSEQ 334
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define RESULT(machine) (machine).regs[0]
#define ARGUMENT(machine, index) (long)(machine).regs[index]
#define STATX 291
#define RSEQ 293
#endif
/* Like STATX and RSEQ, these are missing from older kernels' headers. */
#define CLONE3 435
#define FACCESSAT2 439

#define OWN_CALL 0x7E5A17C3 /* As the sixth argument. */
#define MAX_SHARED 65536
#define MAX_SLEEPS 1000
#define RANGE_STEPS 6

typedef struct {
  Span span;
  bool writable;
} Mapping;

static int highest_cut, output_descriptor;
static struct stat *cut_files; /* What each descriptor was. */
static Mapping *shared;
static size_t shared_count;
static Span private_copies[128]; /* Of parts of those. */
static size_t copy_count;
static volatile sig_atomic_t is_tolerant;

static const int allowed[] = {
    SYS_write,
    SYS_writev,
    SYS_pwrite64,
    SYS_readlinkat,
    SYS_faccessat,
    FACCESSAT2,
    SYS_getcwd,
    SYS_pipe2,
    SYS_munmap,
    SYS_mremap,
    SYS_mprotect,
    SYS_msync,
    SYS_brk,
    SYS_futex,
    SYS_wait4,
    SYS_exit,
    SYS_exit_group,
    SYS_set_robust_list,
    RSEQ,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_rt_sigreturn,
    SYS_sigaltstack,
    SYS_getpid,
    SYS_getppid,
    SYS_gettid,
    SYS_getuid,
    SYS_geteuid,
    SYS_getgid,
    SYS_getegid,
    SYS_getrandom,
    SYS_getrusage,
    SYS_getcpu,
    SYS_uname,
    SYS_sysinfo,
    SYS_times,
    SYS_clock_gettime,
    SYS_clock_getres,
    SYS_gettimeofday,
    SYS_sched_getaffinity,
    SYS_prctl,
    SYS_get_mempolicy,
    SYS_mbind,
    SYS_restart_syscall,
#if defined(__x86_64__)
    SYS_stat,
    SYS_lstat,
    SYS_access,
    SYS_readlink,
    SYS_time,
    SYS_arch_prctl,
#endif
};

/* Programs get by without these, so failing is no reason to distrust the run. clone3 falls back to clone. */
static const int unsupported[] = {CLONE3, SYS_sched_setaffinity, SYS_fsync, SYS_fdatasync};

/* On a descriptor that was cut, these would see an empty file, and send the call down a path that it never takes. */
static const int reading[] = {SYS_read,       SYS_readv, SYS_pread64,    SYS_lseek,
                              SYS_getdents64, SYS_fstat, SYS_newfstatat, STATX};

long confine_bypass(long number, long a, long b, long c, long d) {
  return syscall(number, a, b, c, d, 0L, (long)OWN_CALL);
}

void confine_tolerate(bool tolerates) { is_tolerant = tolerates; }

bool confine_was_shared(const char *address) {
  for (size_t i = 0; i < shared_count; i++)
    if (shared[i].writable && span_holds(shared[i].span, address)) return true;
  return false;
}

bool confine_protect(Span pages, int protection) {
  for (size_t i = 0; i < copy_count; i++)
    if (pages.start >= private_copies[i].start && pages.end <= private_copies[i].end)
      return !confine_bypass(SYS_mprotect, (long)pages.start, (long)span_bytes(pages), protection, 0);
  for (size_t i = 0; i < shared_count; i++)
    if (spans_meet(shared[i].span, pages)) return false;
  return !mprotect(pages.start, span_bytes(pages), protection);
}

bool confine_descriptors(int output) {
  int nothing = open("/dev/null", O_RDWR), listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  if (nothing < 0 || listing < 0) return false;
  _Alignas(struct dirent64) char entries[1024];
  for (long bytes; (bytes = syscall(SYS_getdents64, listing, entries, sizeof entries)) > 0;)
    for (char *at = entries; at < entries + bytes; at += ((struct dirent64 *)at)->d_reclen)
      highest_cut = MAX(highest_cut, atoi(((struct dirent64 *)at)->d_name));
  /* The unused numbers are taken too, so that the filter can tell an old descriptor by one comparison. */
  cut_files = pages_table((size_t)(highest_cut + 1) * sizeof *cut_files);
  if (!cut_files) return false;
  for (int descriptor = 0; descriptor <= highest_cut; descriptor++) {
    fstat(descriptor, &cut_files[descriptor]);
    if (descriptor != output && dup2(nothing, descriptor) < 0) close(descriptor);
  }
  output_descriptor = output;
  return true;
}

static bool make_private(Span span) {
  span = (Span){page_start(span.start), page_start(span.end + page_size - 1)};
  size_t bytes = span_bytes(span);
  char *copy = pages_table(bytes);
  if (!copy) return false;
  memcpy(copy, span.start, bytes);
  if (copy_count < COUNT(private_copies)) private_copies[copy_count++] = span;
  return mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, span.start) != MAP_FAILED;
}

/* `line` is the start of a line of /proc/self/maps, such as "7f00-7f10 rw-s". */
static bool note_if_shared(char *line) {
  Span span = {.start = (char *)strtoul(line, &line, 16)};
  span.end = (char *)strtoul(line + 1, &line, 16);
  if (line[4] != 's') return true;
  if (shared_count == MAX_SHARED) return false;
  shared[shared_count++] = (Mapping){span, line[2] == 'w'};
  return true;
}

static bool make_read_only(Span span, const Span *keep, size_t keep_count) {
  if (mprotect(span.start, span_bytes(span), PROT_READ)) return false;
  for (const Span *kept = keep; kept < keep + keep_count; kept++)
    if (spans_meet(span, *kept) && !make_private(span_common(span, *kept))) return false;
  return true;
}

bool confine_memory(const Span *keep, size_t keep_count) {
  enum { BUFFER_BYTES = 64 * KIB };
  char *buffer = pages_table(BUFFER_BYTES), line[48];
  int maps = open("/proc/self/maps", O_RDONLY);
  shared = pages_table(MAX_SHARED * sizeof *shared);
  if (maps < 0 || !buffer || !shared) return false;
  size_t length = 0;
  ssize_t bytes;
  while ((bytes = read(maps, buffer, BUFFER_BYTES)) > 0)
    for (const char *at = buffer; at < buffer + bytes; at++) {
      if (length < sizeof line) line[length++] = *at;
      if (*at != '\n') continue;
      if (!note_if_shared(line)) return false;
      length = 0;
    }
  for (size_t i = 0; i < shared_count; i++)
    if (shared[i].writable && !make_read_only(shared[i].span, keep, keep_count)) return false;
  return !bytes && !close(maps);
}

static long refuse(void) {
  if (!is_tolerant) _exit(SANDBOX_REFUSED);
  errno = EPERM;
  return -1;
}

/* Merely opening a pipe or a device can wake its other end. /dev/stdin and /proc/self/fd now lead to /dev/null. */
static long open_if_harmless(int folder, const char *path, int flags) {
  enum { MEMORY_DEVICES = 1, ZERO = 5, RANDOM = 8, URANDOM = 9 };
  struct stat file;
  if (flags & (O_ACCMODE | O_CREAT | O_TRUNC) || (folder >= 0 && folder <= highest_cut)) return refuse();
  if (fstatat(folder, path, &file, 0)) return -1;
  unsigned device = S_ISCHR(file.st_mode) && major(file.st_rdev) == MEMORY_DEVICES ? minor(file.st_rdev) : 0;
  bool is_endless = device == ZERO || device == RANDOM || device == URANDOM;
  if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode) && !is_endless) return refuse();
  return confine_bypass(SYS_openat, folder, (long)path, flags, 0);
}

/* stdio asks this before it first prints. */
static long describe_cut_file(long descriptor, long status) {
  *(struct stat *)status = cut_files[(int)descriptor];
  return 0;
}

bool confine_has_other_threads(void) {
  struct stat tasks;
  return !stat("/proc/self/task", &tasks) && tasks.st_nlink > 3; /* Two links, and one for each thread. */
}

/* With one thread, nothing can change during a sleep. So it is skipped, and a loop of them is a wait without end. */
static long skip_sleep(int number, const mcontext_t *machine) {
  static int sleeps;
  if (confine_has_other_threads())
    return confine_bypass(number, ARGUMENT(*machine, 0), ARGUMENT(*machine, 1), ARGUMENT(*machine, 2),
                          ARGUMENT(*machine, 3));
  if (++sleeps == MAX_SLEEPS) _exit(SANDBOX_STUCK);
  return 0;
}

static long emulate(int number, const mcontext_t *machine) {
  switch (number) {
    case SYS_openat:
      return open_if_harmless((int)ARGUMENT(*machine, 0), (char *)ARGUMENT(*machine, 1), (int)ARGUMENT(*machine, 2));
    case SYS_fstat:
      return describe_cut_file(ARGUMENT(*machine, 0), ARGUMENT(*machine, 1));
    case SYS_newfstatat:
      return *(char *)ARGUMENT(*machine, 1) ? refuse()
                                            : describe_cut_file(ARGUMENT(*machine, 0), ARGUMENT(*machine, 2));
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_sched_yield:
      return skip_sleep(number, machine);
    case SYS_tgkill:
      if (ARGUMENT(*machine, 2) == SIGABRT) _exit(128 + SIGABRT); /* A failed assertion. */
      return refuse();
    default:
      return refuse();
  }
}

static void on_trap(int number UNUSED, siginfo_t *info, void *context) {
  if (info->si_code <= 0) return; /* It was sent to the process group. */
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
  int saved_errno = errno;
  long result = emulate(info->si_syscall, machine);
  RESULT(*machine) = result < 0 ? -errno : result;
  errno = saved_errno;
}

typedef struct sock_filter Step;

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_HIGH(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW RETURN(SECCOMP_RET_ALLOW)
#define TRAP RETURN(SECCOMP_RET_TRAP)
#define SKIP_IF(test, value, count) BPF_JUMP(BPF_JMP | test | BPF_K, (uint32_t)(value), count, 0)
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | test | BPF_K, (uint32_t)(value), 0, count)
#define ADD(...) (end = mempcpy(end, (Step[]){__VA_ARGS__}, sizeof (Step[]){__VA_ARGS__}))

static Step program[BPF_MAXINSNS];

static bool install(const Step *end) {
  return !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){(unsigned short)(end - program), program});
}

/* mprotect could make shared memory writable again, and a futex there would take another process's wake-up. */
static Step *add_shared_ranges(Step *end) {
  ADD(LOAD(nr), SKIP_IF(BPF_JEQ, SYS_mprotect, 2), SKIP_IF(BPF_JEQ, SYS_futex, 1), ALLOW);
  ADD(LOAD(args[5]), SKIP_UNLESS(BPF_JEQ, OWN_CALL, 1), ALLOW);
  for (const Mapping *at = shared; at < shared + shared_count; at++) /* The filter compares 32 bits at a time. */
    for (uint64_t first = (uintptr_t)at->span.start, last; first < (uintptr_t)at->span.end; first = last + 1) {
      if (end + RANGE_STEPS >= program + COUNT(program)) return ADD(TRAP);
      last = MIN((uintptr_t)at->span.end - 1, first | UINT32_MAX);
      ADD(LOAD_HIGH(args[0]), SKIP_UNLESS(BPF_JEQ, first >> 32, 4), LOAD(args[0]), SKIP_UNLESS(BPF_JGE, first, 2),
          SKIP_IF(BPF_JGT, last, 1), TRAP);
    }
  return ADD(ALLOW);
}

static Step *add_rules(Step *end) {
  ADD(LOAD(arch), SKIP_IF(BPF_JEQ, ARCHITECTURE, 1), TRAP, LOAD(nr));
  for (size_t i = 0; i < COUNT(allowed); i++) ADD(SKIP_UNLESS(BPF_JEQ, allowed[i], 1), ALLOW);
  for (size_t i = 0; i < COUNT(unsupported); i++)
    ADD(SKIP_UNLESS(BPF_JEQ, unsupported[i], 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS));
  ADD(LOAD(args[5]), SKIP_UNLESS(BPF_JEQ, OWN_CALL, 1), ALLOW, LOAD(nr));
  for (size_t i = 0; i < COUNT(reading); i++)
    ADD(SKIP_UNLESS(BPF_JEQ, reading[i], 5), LOAD(args[0]), SKIP_IF(BPF_JGT, highest_cut, 2),
        SKIP_IF(BPF_JEQ, output_descriptor, 1), TRAP, ALLOW);
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_mmap, 6), LOAD(args[3]), SKIP_IF(BPF_JSET, MAP_ANONYMOUS, 3), LOAD(args[4]),
      SKIP_IF(BPF_JGT, highest_cut, 1), TRAP, ALLOW);
  /* The number of a cut descriptor must not come into use again. */
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_close, 4), LOAD(args[0]), SKIP_IF(BPF_JGT, highest_cut, 1), RETURN(SECCOMP_RET_ERRNO),
      ALLOW);
  /* Only the commands about a descriptor's own flags: the others copy it, take locks or send signals. */
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_fcntl, 5), LOAD(args[1]), SKIP_IF(BPF_JGT, F_SETFL, 1), SKIP_IF(BPF_JGE, F_GETFD, 1),
      TRAP, ALLOW);
  /* isatty() may say no, and a descriptor's own flags are as above. Any other answer would be made up. */
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_ioctl, 7), LOAD(args[1]), SKIP_UNLESS(BPF_JEQ, TCGETS, 1),
      RETURN(SECCOMP_RET_ERRNO | ENOTTY), SKIP_IF(BPF_JEQ, FIOCLEX, 2), SKIP_IF(BPF_JEQ, FIONCLEX, 1), TRAP, ALLOW);
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_prlimit64, 4), LOAD(args[0]), SKIP_IF(BPF_JEQ, 0, 1), TRAP, ALLOW); /* Its own limits. */
  /* This advice erases a part of a mapped file. */
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_madvise, 4), LOAD(args[2]), SKIP_UNLESS(BPF_JEQ, MADV_REMOVE, 1), TRAP, ALLOW);
  /* Threads end with the sandbox, but a process could outlive it. */
  ADD(SKIP_UNLESS(BPF_JEQ, SYS_clone, 3), LOAD(args[0]), SKIP_UNLESS(BPF_JSET, CLONE_THREAD, 1), ALLOW);
  return ADD(TRAP);
}

bool confine_system_calls(void) {
  return !sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL) &&
         !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && (!shared_count || install(add_shared_ranges(program))) &&
         install(add_rules(program));
}

bool confine_waits(void) {
  Step *end = program;
  return install(ADD(LOAD(nr), SKIP_UNLESS(BPF_JEQ, SYS_futex, 5), LOAD(args[1]),
                     BPF_STMT(BPF_ALU | BPF_AND | BPF_K, (uint32_t)FUTEX_CMD_MASK), SKIP_IF(BPF_JEQ, FUTEX_WAIT, 1),
                     SKIP_UNLESS(BPF_JEQ, FUTEX_WAIT_BITSET, 1), TRAP, ALLOW));
}
