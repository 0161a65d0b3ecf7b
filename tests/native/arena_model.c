/* Threads allocate, damage and free at random. The model: live blocks keep their bytes, are found by any address in
 * them, and are fenced; damage is reported exactly; and quarantined memory cannot be read. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arena.h"
#include "model.h"

#define LIVE 120
#define STEPS 4000

/* Asks the kernel, past the sanitizer's own checks of the buffer. */
static bool is_readable(const char *address, const int ends[2]) {
  char byte;
  return syscall(SYS_write, ends[1], address, 1) == 1 && read(ends[0], &byte, 1) == 1;
}

static Block *make(uint64_t *seed, char fill) {
  size_t size = 1 + below(seed, (size_t)1 << below(seed, 19)), alignment = (size_t)1 << below(seed, 7);
  Block *block = arena_allocate(size, alignment);
  EXPECT(block && block->size == size && (uintptr_t)block->data % alignment == 0);
  EXPECT(!block->life.exposed_by && !arena_has_damage(block));
  if (below(seed, 4) == 0) {
    arena_zero(block);
    EXPECT(!block->data[0] && !memcmp(block->data, block->data + 1, size - 1));
  }
  memset(block->data, fill, size);
  block->life.exposed_by = "the last owner";
  return block;
}

static void examine(uint64_t *seed, Block *block, char fill, const int ends[2]) {
  EXPECT(block->data[0] == fill && !memcmp(block->data, block->data + 1, block->size - 1));
  EXPECT(arena_find_live(block->data + below(seed, block->size)) == block);
  EXPECT((size_t)(block->data - block->body.start) < page_size + 64);
  if (block->fence != FENCE_NONE) EXPECT(!is_readable(block->body.end, ends) && !is_readable(block->body.start - 1, ends));
  char *hit = below(seed, 2) ? block->data - 1 - below(seed, 64) : block->data + block->size + below(seed, 64);
  if (span_holds(block->body, hit)) {
    *hit = 0;
    Span damage = arena_take_damage(block, CANARY_NEAR);
    EXPECT(damage.start == hit && damage.end == hit + 1);
  }
  EXPECT(!arena_has_damage(block));
}

static void *work(void *argument) {
  uint64_t seed = (uintptr_t)argument;
  Block *live[LIVE] = {0};
  int ends[2];
  EXPECT(!pipe(ends));
  for (int step = 0; step < STEPS; step++) {
    size_t i = below(&seed, LIVE);
    if (live[i]) {
      examine(&seed, live[i], (char)(i + 1), ends);
      arena_free(live[i], below(&seed, 3) == 0);
    }
    live[i] = live[i] ? NULL : make(&seed, (char)(i + 1));
  }
  return NULL;
}

static void check_quarantine(bool is_fenced) {
  int ends[2];
  EXPECT(!pipe(ends));
  Block *freed = arena_allocate(100, 64);
  BlockRef stale = block_ref(freed);
  char *address = freed->data;
  arena_free(freed, true);
  Block *next = arena_allocate(100, 64);
  EXPECT(!block_if_live(stale));
  if (is_fenced) EXPECT(next != freed && !is_readable(address, ends) && arena_find(address) == freed);
}

static void run(size_t hole_slots, bool markers) {
  ArenaLimits limits = arena_default_limits();
  limits.hole_slots = hole_slots;
  limits.markers &= markers;
  limits.quarantine_bytes = 400 * KIB;
#ifdef __SANITIZE_THREAD__ /* It allows the program only a few ranges of addresses. */
  size_t bytes = 32768 * MIB;
  char *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  limits.region = (Span){room, room + bytes / 2};
  munmap(room, bytes);
#endif
  EXPECT(arena_init(limits));
  check_quarantine(hole_slots || limits.markers);
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT(threads); i++) pthread_create(&threads[i], NULL, work, (void *)(i + 1));
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  EXPECT(!arena_allocate(0, 64) && !arena_allocate(SIZE_MAX, 64));
}

int main(void) {
  for (int setup = 0; setup < 4; setup++) {
    int status;
    if (!fork()) run((size_t[]){10000, 60, 0, 60}[setup], setup < 3), exit(0);
    EXPECT(wait(&status) > 0 && status == 0);
  }
  puts("ok");
}
