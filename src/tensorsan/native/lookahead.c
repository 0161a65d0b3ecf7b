#include "lookahead.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "events.h"
#include "sandbox.h"

#define MAX_READS 8
#define MAX_LOOKS 64 /* Each costs a fork, and a program that goes on after errors may have many. */
#define VECTOR_BYTES 64
#define HANG_SECONDS 5 /* Of processor time. */

static struct {
  char *address, *instruction;
  const Thread *owner;
  uint64_t calls;
  const Site *site;
  int output, reads;
  char *readable[MAX_READS];
} copy;

static bool is_copy;

bool lookahead_is_copy(void) { return is_copy; }

static void tell(Sighting sighting) {
  if (write(copy.output, &sighting, sizeof sighting) < 0) _exit(0);
}

static void let_read(char *address) {
  if (copy.reads == MAX_READS || (uintptr_t)address < MIB ||
      mmap(page_start(address), page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    _exit(0);
  copy.readable[copy.reads++] = page_start(address);
}

void lookahead_on_fault(char *address, char *instruction, Access access) {
  bool is_same_call = site_at(frame_current()) == copy.site && (!copy.owner || copy.owner->calls == copy.calls);
  /* The same step of the loop meets each tensor's fence at the same place. Anything else may come of the made-up data.
   */
  bool is_same_step = labs((address - page_start(address)) - (copy.address - page_start(copy.address))) < VECTOR_BYTES;
  if (!is_same_call || !is_same_step || (uintptr_t)address < MIB || confine_has_sealed(address)) _exit(0);
  for (int i = 0; i < copy.reads; i++)
    if (copy.readable[i] == page_start(address)) access = ACCESS_WRITE;
  if (access != ACCESS_WRITE) return let_read(address);
  tell((Sighting){true, address == copy.address && instruction == copy.instruction, address});
  _exit(0);
}

static void leave(void) { _exit(0); }

/* The native loop is over once a Python object is made or freed. */
static void end_with_native_code(void) {
  void *any_call = leave;
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &(PyMemAllocatorEx){NULL, any_call, any_call, any_call, any_call});
}

Sighting lookahead_find_write(char *address, char *instruction, const Thread *owner, sigset_t *resumed_mask) {
  static const char what[] = "whether a stray read leads to a write";
  static atomic_int looks;
  const Site *site = site_at(frame_current());
  Sighting told[3] = {0};
  Sandbox sandbox;
  if (looks >= MAX_LOOKS) return event_unchecked(what, "only the first 64 faults are followed up"), *told;
  looks++;
  if (!sandbox_fork(&sandbox, NULL, 0)) return event_unchecked(what, "the process could not be copied"), *told;
  if (!sandbox.pid) {
    is_copy = true;
    copy = (typeof(copy)){address, instruction, owner, owner ? owner->calls : 0, site, sandbox.pipe, 0, {0}};
    events_close_pipe();
    sites_after_fork();
    end_with_native_code();
    let_read(address);
    if (!confine_waits()) _exit(SANDBOX_UNAVAILABLE);
    sandbox_signal_mask(resumed_mask);
    tell((Sighting){.has_begun = true});
    return *told;
  }
  size_t length = 0;
  for (ssize_t bytes; (bytes = sandbox_read(&sandbox, (char *)told + length, sizeof told - length, HANG_SECONDS)) >= 0;)
    length += (size_t)bytes;
  double seconds;
  int status = sandbox_end(&sandbox, &seconds);
  if (status == SANDBOX_SLOW) event_unchecked(what, "the native code went on for too long after the read");
  if (status == SANDBOX_UNAVAILABLE) event_unchecked(what, "this system does not allow a sandbox (seccomp)");
  return told[length > sizeof *told];
}
