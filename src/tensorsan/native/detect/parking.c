#include "detect/parking.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/process.h"
#include "log/events.h"

/* Only against a hang: a thread may block the signal, or stop while it holds a lock that the other needs. */
#define MAX_NAPS 10000

static Thread *_Atomic wanted, *_Atomic parked;

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

bool parking_hold(Thread *thread) {
  if (is_sandboxed) return true; /* No signal can be sent, and the one Python thread waits for its workers. */
  siginfo_t request = {.si_signo = SIGSEGV, .si_code = SI_QUEUE};
  request.si_value.sival_ptr = (void *)&wanted;
  wanted = thread;
  for (int naps = 0; parked != thread && thread->in_use && naps < MAX_NAPS; naps++) {
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), thread->id, SIGSEGV, &request)) return false;
    nap();
  }
  return parked == thread;
}

void parking_release(void) {
  wanted = NULL;
  for (int naps = 0; parked && naps < MAX_NAPS; naps++) nap();
}

bool parking_is_request(const siginfo_t *info) {
  return info->si_code == SI_QUEUE && info->si_value.sival_ptr == (void *)&wanted;
}

void parking_wait(void) {
  Thread *own = thread_if_known();
  if (!own || wanted != own || parked == own || event_is_open()) return; /* In an event, it will be asked again. */
  own->python = python_thread_state(); /* The one of its last call may have been freed. */
  parked = own;
  for (int naps = 0; wanted == own && naps < MAX_NAPS; naps++) nap();
  parked = NULL;
}
