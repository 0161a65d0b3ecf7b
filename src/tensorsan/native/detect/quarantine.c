#include "detect/quarantine.h"

#include "log/budget.h"

/* For each pair of lines, one where the address escapes and one that frees. */
static const Budget blocks_per_pair = {.first = 256};
/* Beyond those, one part in SHARE of the allocated bytes may be protected, and SAVINGS of that may be saved up. */
#define SHARE 160
#define SAVINGS ((int64_t)(100 * MIB))
#define BYTES_PER_CALL (24 * KIB) /* What takes as long as the system calls. */

static _Atomic uint32_t protected_by_lines[4096];
/* Threads may lose each other's updates, which is cheaper than to exclude that. */
static _Atomic int64_t credit = SAVINGS;

static int64_t weight(size_t size) { return (int64_t)(BYTES_PER_CALL + MIN(size, (size_t)1 << 40)); }

void quarantine_note_allocation(size_t size) {
  int64_t earned = atomic_load_explicit(&credit, memory_order_relaxed) + weight(size) / SHARE;
  atomic_store_explicit(&credit, MIN(earned, SAVINGS), memory_order_relaxed);
}

bool quarantine_wants(const Block *block, const Call *freeing) {
  const Allocation *allocation = &block->allocation;
  /* What torch frees inside a call is mostly the old memory of a tensor that lives on. And an address that no call has
   * had yet is about to be used. */
  if ((freeing && freeing->kind != CALL_FOREIGN) || block->reach.address_pending) return true;
  /* Otherwise only native code that kept it can come back to it, and such code does so again and again. */
  uint64_t lines = mix(mix(0, site_number(allocation->escaped.site)), site_number(allocation->freed.site));
  if (budget_allows(&blocks_per_pair, ++protected_by_lines[lines % COUNT(protected_by_lines)])) return true;
  if (credit > 0) {
    credit -= weight(block->size);
    return true;
  }
  /* An array holds on to its tensor, so nothing can come back through it. */
  if (allocation->escape != ESCAPE_NUMPY)
    unchecked("some uses after free through addresses that native code kept",
              "a loop frees so many of its calls' tensors that only a sample of them is protected");
  return false;
}
