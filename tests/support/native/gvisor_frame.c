/* Preloaded, it gives SIGSEGV handlers the frame that gVisor does on x86-64: with no trap number and no error code. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>
#include <ucontext.h>

static void (*installed)(int, siginfo_t *, void *);

static void blank_frame(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  registers[REG_TRAPNO] = registers[REG_ERR] = 0;
  installed(number, info, context);
}

int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  static int (*real)(int, const struct sigaction *, struct sigaction *);
  if (!real) real = dlsym(RTLD_NEXT, "sigaction");
  if (number != SIGSEGV) return real(number, action, old);
  void (*before)(int, siginfo_t *, void *) = installed;
  struct sigaction wrapped;
  if (action && action->sa_flags & SA_SIGINFO) {
    wrapped = *action;
    installed = action->sa_sigaction;
    wrapped.sa_sigaction = blank_frame;
    action = &wrapped;
  }
  int result = real(number, action, old);
  if (old && old->sa_sigaction == blank_frame) old->sa_sigaction = before;
  return result;
}
