#include <Python.h>

#include "os/signals.h"

#include <execinfo.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/libraries.h"
#include "os/patch.h"

#define HANDLER_FRAMES 128

static SignalHandler own_handler;
static void (*on_last_act)(void);
static pthread_key_t passing_key; /* The thread's latest Passing, which a long jump may have left behind. */
static void *passing_place;       /* The return address that a running handler of the program's has on its stack. */
static struct sigaction programs[2], before_reclaim[2];

static bool is_watched(int number) { return number == SIGSEGV || number == SIGBUS; }

static int sigaction_hook(int number, const struct sigaction *action, struct sigaction *old) {
  if (!is_watched(number)) return sigaction(number, action, old);
  struct sigaction *program = &programs[number == SIGBUS], previous = *program;
  /* Whoever saved our own handler did so unpatched, and now restores what was there before it. */
  if (action) *program = action->sa_sigaction == own_handler ? before_reclaim[number == SIGBUS] : *action;
  if (old) *old = previous;
  return 0;
}

static sighandler_t signal_hook(int number, sighandler_t handler) {
  if (!is_watched(number)) return signal(number, handler);
  struct sigaction old;
  sigaction_hook(number, &(struct sigaction){.sa_handler = handler}, &old);
  return old.sa_handler;
}

void signals_reclaim(void) {
  struct sigaction own = {.sa_sigaction = own_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART};
  struct sigaction found;
  for (int i = 0; own_handler && i < 2; i++) {
    if (sigaction(i ? SIGBUS : SIGSEGV, &own, &found) || found.sa_sigaction == own_handler) continue;
    before_reclaim[i] = programs[i];
    programs[i] = found;
  }
}

static void abort_hook(void) {
  on_last_act();
  abort();
}

static void exit_hook(int status) {
  on_last_act();
  exit(status);
}

static void exit_at_once_hook(int status) {
  on_last_act();
  _exit(status);
}

static int raise_hook(int number) {
  on_last_act();
  return raise(number);
}

static int kill_hook(pid_t process, int number) {
  if (number && (!process || process == getpid())) on_last_act();
  return kill(process, number);
}

void signals_install(SignalHandler handler, void (*last_act)(void)) {
  static void *originals[] = {sigaction, signal, abort, exit, _exit, _Exit, raise, kill};
  static Import imports[] = {
      {.symbol = "sigaction", .replacement = sigaction_hook, .original = &originals[0]},
      {.symbol = "signal", .replacement = signal_hook, .original = &originals[1]},
      {.symbol = "abort", .replacement = abort_hook, .original = &originals[2]},
      {.symbol = "exit", .replacement = exit_hook, .original = &originals[3]},
      {.symbol = "_exit", .replacement = exit_at_once_hook, .original = &originals[4]},
      {.symbol = "_Exit", .replacement = exit_at_once_hook, .original = &originals[5]},
      {.symbol = "raise", .replacement = raise_hook, .original = &originals[6]},
      {.symbol = "kill", .replacement = kill_hook, .original = &originals[7]},
  };
  void *frame;
  backtrace(&frame, 1); /* The first call loads the unwinder, which a signal handler must not do. */
  pthread_key_create(&passing_key, NULL);
  own_handler = handler;
  on_last_act = last_act;
  signals_reclaim();
  patch_imports(imports, COUNT(imports));
}

bool signals_may_recover(int number) {
  static void *_Atomic last_recovering; /* A virtual machine faults often. */
  void *handler = programs[number == SIGBUS].sa_handler;
  if (handler == SIG_DFL || handler == SIG_IGN) return false;
  if (handler == last_recovering) return true;
  const char *library = code_find(handler).library;
  if (library &&
      (library == code_find(PyOS_setsig).library || strstr(library, "/libtorch") || strstr(library, "/libc10")))
    return false;
  last_recovering = handler;
  return true;
}

static __attribute__((noinline, noclone)) void run_handler(const struct sigaction *action, const Passing *passing) {
  passing_place = __builtin_return_address(0);
  if (action->sa_flags & SA_SIGINFO)
    action->sa_sigaction(passing->info->si_signo, passing->info, passing->context);
  else
    action->sa_handler(passing->info->si_signo);
}

__attribute__((noinline, noclone)) bool signals_pass_on(Passing passing) {
  struct sigaction *program = &programs[passing.info->si_signo == SIGBUS], action = *program;
  if (action.sa_handler == SIG_DFL) return false;
  if (action.sa_handler == SIG_IGN) return passing.info->si_code <= 0; /* Only a signal that was sent can be ignored. */
  if (action.sa_flags & SA_RESETHAND) program->sa_handler = SIG_DFL;
  sigdelset(&action.sa_mask, SIGSEGV);
  sigdelset(&action.sa_mask, SIGBUS);
  pthread_sigmask(SIG_BLOCK, &action.sa_mask, NULL);
  pthread_setspecific(passing_key, &passing);
  run_handler(&action, &passing);
  pthread_setspecific(passing_key, NULL);
  return true;
}

const Passing *signals_unfinished(void) {
  const Passing *passing = pthread_getspecific(passing_key);
  if (!passing) return NULL;
  pthread_setspecific(passing_key, NULL);
  void *frames[HANDLER_FRAMES];
  for (int i = backtrace(frames, HANDLER_FRAMES); i--;)
    if (frames[i] == passing_place) {
      pthread_setspecific(passing_key, passing);
      return passing;
    }
  return NULL;
}

void signals_default(int number) {
  signal(number, SIG_DFL);
  raise(number);
}
