#include "quarantine.h"

#include <time.h>

#include "events.h"

#define FIRST_BLOCKS 256 /* Of each pair of lines, one that exposes and one that frees. */
/* Protection may take one part in SHARE of the time, and SAVINGS nanoseconds may be saved up. The program pays several
 * times that, because the blocks that it gets in their place are not in the processor's cache. */
#define SHARE 320
#define SAVINGS 20000000

static _Atomic uint32_t protected_by_lines[4096];
static _Atomic int64_t paid_until;

static int64_t estimated_nanoseconds(const Block *block) { return 5000 + (int64_t)block->size / 5; }

static bool can_afford(const Block *block) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = time.tv_sec * 1000000000 + time.tv_nsec, until = paid_until;
  if (until > now) return false;
  paid_until = GREATER(until, now - (int64_t)SAVINGS * SHARE) + estimated_nanoseconds(block) * SHARE;
  return true;
}

bool quarantine_wants(const Block *block, bool was_moved) {
  /* An address that no call has had yet is about to be used. */
  if (was_moved || block->life.address_pending) return true;
  /* Otherwise only native code that kept it can come back to it, and such code does so again and again. */
  uint64_t lines = mix_pointer(mix_pointer(0, block->life.exposed), block->life.freed);
  if (protected_by_lines[lines % COUNT(protected_by_lines)]++ < FIRST_BLOCKS || can_afford(block)) return true;
  static atomic_bool has_said;
  bool was_only_in_numpy = !strcmp(block->life.exposed_by, "numpy()"); /* Which holds on to the tensor. */
  if (!was_only_in_numpy && !has_said && !atomic_exchange(&has_said, true))
    event_unchecked("some uses after free through addresses that native code kept",
                    "a loop frees its calls' tensors so fast that only a sample of them is protected");
  return false;
}
