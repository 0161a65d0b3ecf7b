// Opens device memory to running kernels, and turns their faults into the sticky error.
//
// A GPU's faults never reach the host's handlers. So while a kernel runs, the handler of SIGSEGV is ours, and the
// program's own is only kept on record.
#include <dlfcn.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "memory.h"

using namespace sim;

namespace {

struct RunningKernel {
  CUcontext context;
  sigjmp_buf escape;
};
thread_local RunningKernel* running;

// The sizes of the regions that kernels have touched, by their starts.
struct Opened : std::map<uintptr_t, size_t> {};

int running_kernels = 0;
struct sigaction programs_action;

// Covers the two above. Unlike the driver's lock it may be taken in a signal handler, and in any kind of child.
class ActionLock {
 public:
  ActionLock() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask_);
    for (const pid_t self = getpid(); holder_.exchange(self) == self;) sched_yield();
  }
  ~ActionLock() { holder_ = 0, pthread_sigmask(SIG_SETMASK, &mask_, nullptr); }

 private:
  static inline std::atomic<pid_t> holder_ = 0;
  sigset_t mask_;
};

int real_sigaction(int signal, const struct sigaction* action, struct sigaction* earlier) {
  static const auto real = reinterpret_cast<decltype(&sigaction)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "sigaction"));
  return real(signal, action, earlier);
}
// The first call uses the loader, which a signal handler must not.
[[maybe_unused]] const int looked_up = real_sigaction(SIGSEGV, nullptr, nullptr);

void pass_to_program(int signal, siginfo_t* info, void* context) {
  struct sigaction action;
  cudasim_sigaction(signal, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
    return action.sa_flags & SA_SIGINFO ? action.sa_sigaction(signal, info, context) : action.sa_handler(signal);
  real_sigaction(signal, &action, nullptr);
  if (info->si_code <= 0) raise(signal);  // A fault comes again by itself.
}

bool open_region(uintptr_t address) {
  Lock lock;
  const Region* region = find(address);
  if (!region || !region->on_device() || !region->open_to(running->context)) return false;
  immortal<Opened>()[region->start] = region->size;
  return !mprotect(at(region->start), region->size, PROT_READ | PROT_WRITE);
}

// A kernel that is still running opens again what it needs.
void close_regions() {
  Lock lock;
  for (const auto& [start, size] : immortal<Opened>()) mprotect(at(start), size, PROT_NONE);
  immortal<Opened>().clear();
}

void on_fault(int signal, siginfo_t* info, void* context) {
  if (!running || info->si_code <= 0) return pass_to_program(signal, info, context);
  if (!open_region(reinterpret_cast<uintptr_t>(info->si_addr))) siglongjmp(running->escape, 1);
}

void begin_kernel() {
  struct sigaction own = {};
  own.sa_sigaction = on_fault;
  own.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
  ActionLock lock;
  if (!running_kernels++) real_sigaction(SIGSEGV, &own, &programs_action);
}

void end_kernel() {
  ActionLock lock;
  if (!--running_kernels) real_sigaction(SIGSEGV, &programs_action, nullptr);
}

}  // namespace

int cudasim_sigaction(int signal, const struct sigaction* action, struct sigaction* earlier) {
  if (signal != SIGSEGV) return real_sigaction(signal, action, earlier);
  ActionLock lock;
  if (!running_kernels) return real_sigaction(signal, action, earlier);
  const struct sigaction found = programs_action;
  if (action) programs_action = *action;
  if (earlier) *earlier = found;
  return 0;
}

void sim::run_on_device(CUcontext context, const Work& kernel) {
  RunningKernel state{context, {}};
  close_regions();
  begin_kernel();
  running = &state;
  const bool faulted = sigsetjmp(state.escape, 0);
  if (!faulted) kernel();
  running = nullptr;
  end_kernel();
  close_regions();
  if (faulted) cudasim_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
}
