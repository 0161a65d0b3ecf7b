#include "detect/lookahead.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/pages.h"
#include "context/callback.h"
#include "log/budget.h"
#include "log/events.h"
#include "os/confine.h"
#include "os/sandbox.h"

#define MAX_READS 8

#define HANG_SECONDS 5 /* Of processor time. */

static struct {
  char *address, *instruction;
  const Thread *owner;
  uint64_t calls;
  const Site *site;
  int output, reads;
  char *readable[MAX_READS];
} child;

static bool is_child;

bool lookahead_is_child(void) { return is_child; }

static void tell(Lookahead found) {
  if (write(child.output, &found, sizeof found) < 0) _exit(0);
}

static void let_read(char *address) {
  if (child.reads == MAX_READS || (uintptr_t)address < MIB ||
      mmap(page_start(address), page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    _exit(0);
  child.readable[child.reads++] = page_start(address);
}

void lookahead_on_fault(char *address, char *instruction, Access access) {
  bool is_same_call = site_at(frame_current()) == child.site && (!child.owner || child.owner->calls == child.calls);
  /* One step of a loop meets each tensor's guard at the same offset. A fault elsewhere may come of the made-up data. */
  bool is_same_step =
      labs((address - page_start(address)) - (child.address - page_start(child.address))) < VECTOR_BYTES;
  if (!is_same_call || !is_same_step || (uintptr_t)address < MIB || confine_was_shared(address)) _exit(0);
  for (int i = 0; i < child.reads; i++)
    if (child.readable[i] == page_start(address)) access = ACCESS_WRITE;
  if (access != ACCESS_WRITE) return let_read(address);
  tell((Lookahead){true, address == child.address && instruction == child.instruction, address});
  _exit(0);
}

Lookahead lookahead_find_write(char *address, char *instruction, const Thread *owner, sigset_t *resumed_mask) {
  static const char what[] = "whether a stray read leads to a write";
  /* Each costs a fork, and a program that goes on after errors may have many. */
  static const Budget budget = {.first = 64, .what = what, .why = "only the first 64 faults are followed up"};
  static _Atomic uint64_t looks;
  const Site *site = site_at(frame_current());
  Lookahead told[3] = {0};
  Sandbox sandbox;
  if (!budget_allows(&budget, ++looks)) return *told;
  if (!sandbox_fork(&sandbox, NULL, 0)) {
    unchecked(what, "the process could not be copied");
    return *told;
  }
  if (!sandbox.pid) {
    is_child = true;
    child = (typeof(child)){address, instruction, owner, owner ? owner->calls : 0, site, sandbox.pipe, 0, {0}};
    events_close_pipe();
    sites_unlock();
    callback_exit_at_next_object();
    let_read(address);
    if (!confine_waits()) _exit(SANDBOX_UNAVAILABLE);
    sandbox_signal_mask(resumed_mask);
    tell((Lookahead){.has_begun = true});
    return *told;
  }
  size_t length;
  int status = sandbox_finish(&sandbox, told, sizeof told, HANG_SECONDS, &length);
  if (status == SANDBOX_SLOW) unchecked(what, "the native code went on for too long after the read");
  if (status == SANDBOX_UNAVAILABLE) unchecked(what, "this system does not allow a sandbox (seccomp)");
  return told[length > sizeof *told];
}
