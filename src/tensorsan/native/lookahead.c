#include "lookahead.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "events.h"
#include "sandbox.h"

#define MICROSECONDS 10000 /* Of processor time. */
#define MAX_READS 8
#define MAX_LOOKS 64 /* Each costs a fork, and a program that goes on after errors may have many. */
#define VECTOR_BYTES 64

static struct {
  char *read;
  const Thread *owner;
  uint64_t calls;
  const Site *site;
  int output, reads;
} copy;

bool lookahead_is_copy(void) { return copy.read; }

static void let_read(char *address) {
  if (++copy.reads > MAX_READS ||
      mmap(page_start(address), page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    _exit(0);
}

void lookahead_on_fault(char *address, bool write_access) {
  bool is_same_call = site_at(frame_current()) == copy.site && (!copy.owner || copy.owner->calls == copy.calls);
  /* The same step of the loop meets each tensor's fence at the same place. Anything else may come of the made-up data.
   */
  bool is_same_step = labs((address - page_start(address)) - (copy.read - page_start(copy.read))) < VECTOR_BYTES;
  if (!is_same_call || !is_same_step || (uintptr_t)address < MIB || sandbox_caused(address)) _exit(0);
  if (write_access) _exit(write(copy.output, &address, sizeof address) < 0);
  let_read(address);
}

static void limit_time(sigset_t *resumed_mask) {
  signal(SIGPROF, SIG_DFL);
  sigfillset(resumed_mask);
  for (const int *number = (const int[]){SIGPROF, SIGALRM, SIGSEGV, SIGSYS, 0}; *number; number++)
    sigdelset(resumed_mask, *number);
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = MICROSECONDS}, NULL);
}

char *lookahead_find_write(char *read_at, const Thread *owner, sigset_t *resumed_mask) {
  static atomic_int looks;
  int ends[2];
  if (looks >= MAX_LOOKS || pipe2(ends, O_CLOEXEC)) return NULL;
  looks++;
  const Site *site = site_at(frame_current());
  pid_t child = sandbox_fork(ends[1], NULL, 0);
  if (!child) {
    events_close_pipe();
    copy = (typeof(copy)){read_at, owner, owner ? owner->calls : 0, site, ends[1], 0};
    let_read(read_at);
    limit_time(resumed_mask);
    return NULL;
  }
  close(ends[1]);
  char *written = NULL;
  while (read(ends[0], &written, sizeof written) < 0 && errno == EINTR) continue;
  close(ends[0]);
  while (child > 0 && waitpid(child, NULL, __WALL) < 0 && errno == EINTR) continue;
  return written;
}
