#include "signals.h"

#include "patch.h"

static SignalHandler own_handler;
static struct sigaction programs[2], before_reclaim[2];
static void *real_sigaction = sigaction, *real_signal = signal;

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
  struct sigaction own = {.sa_sigaction = own_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER}, found;
  for (int i = 0; own_handler && i < 2; i++) {
    if (sigaction(i ? SIGBUS : SIGSEGV, &own, &found) || found.sa_sigaction == own_handler) continue;
    before_reclaim[i] = programs[i];
    programs[i] = found;
  }
}

void signals_install(SignalHandler handler) {
  static Import imports[] = {
      {.symbol = "sigaction", .replacement = sigaction_hook, .original = &real_sigaction},
      {.symbol = "signal", .replacement = signal_hook, .original = &real_signal},
  };
  own_handler = handler;
  signals_reclaim();
  patch_imports(imports, COUNT(imports));
}

bool signals_pass_on(int number, siginfo_t *info, void *context) {
  struct sigaction *program = &programs[number == SIGBUS], action = *program;
  if (action.sa_handler == SIG_DFL) return false;
  if (action.sa_handler == SIG_IGN) return info->si_code <= 0; /* Only a signal that was sent can be ignored. */
  if (action.sa_flags & SA_RESETHAND) program->sa_handler = SIG_DFL;
  if (action.sa_flags & SA_SIGINFO)
    action.sa_sigaction(number, info, context);
  else
    action.sa_handler(number);
  /* A crash reporter takes itself off, so that the retry is fatal. Python's handler, which has no address to look
   * at, only sets a flag. */
  return info->si_code <= 0 || (program->sa_handler == action.sa_handler && action.sa_flags & SA_SIGINFO);
}

void signals_default(int number) {
  signal(number, SIG_DFL);
  raise(number);
}
