#include "quarantine.h"

#include "events.h"

#define FIRST_BLOCKS 256 /* Of each pair of lines, one that exposes and one that frees. */
/* Beyond those, one part in SHARE of the allocated bytes may be protected, and SAVINGS of that may be saved up. */
#define SHARE 160
#define SAVINGS ((int64_t)(100 * MIB))
#define BYTES_PER_CALL (24 * KIB) /* What takes as long as the system calls. */

static _Atomic uint32_t protected_by_lines[4096];
/* Threads may lose each other's updates, which is cheaper than to exclude that. */
static _Atomic int64_t credit = SAVINGS;

static int64_t weight(size_t size) { return (int64_t)(BYTES_PER_CALL + LESSER(size, (size_t)1 << 40)); }

void quarantine_note_allocation(size_t size) {
  int64_t earned = atomic_load_explicit(&credit, memory_order_relaxed) + weight(size) / SHARE;
  atomic_store_explicit(&credit, LESSER(earned, SAVINGS), memory_order_relaxed);
}

bool quarantine_wants(const Block *block, bool was_moved) {
  /* An address that no call has had yet is about to be used. */
  if (was_moved || block->life.address_pending) return true;
  /* Otherwise only native code that kept it can come back to it, and such code does so again and again. */
  uint64_t lines = mix(mix(0, site_number(block->life.exposed)), site_number(block->life.freed));
  if (protected_by_lines[lines % COUNT(protected_by_lines)]++ < FIRST_BLOCKS) return true;
  if (credit > 0) {
    credit -= weight(block->size);
    return true;
  }
  bool was_only_in_numpy = !strcmp(block->life.exposed_by, "numpy()"); /* Which holds on to the tensor. */
  if (!was_only_in_numpy)
    event_unchecked("some uses after free through addresses that native code kept",
                    "a loop frees so many of its calls' tensors that only a sample of them is protected");
  return false;
}
