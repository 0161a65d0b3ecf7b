/* Threads allocate, pack, damage and free at random, and check each other's blocks. The model: live allocations keep
 * their bytes, are found by any address in them, and are guarded unless they are packed; damage is reported exactly; and
 * quarantined memory cannot be read. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/pages.h"
#include "memory/arena.h"
#include "model.h"
#include "region.h"

#define LIVE 120
#define STEPS 4000
#define THREADS 3


typedef struct {
  char *data;
  size_t size;
  Block *block; /* NULL while it is packed and has none. */
} Held;

typedef struct {
  size_t own_mappings, page_size;
  bool markers;
} Setup;

static const Provenance provenance = {.made.call = "the model", .from_numpy = true};

/* Asks the kernel, past the sanitizer's own checks of the buffer. */
static bool is_readable(const char *address, const int ends[2]) {
  char byte;
  return syscall(SYS_write, ends[1], address, 1) == 1 && read(ends[0], &byte, 1) == 1;
}

static bool is_writable(char *address) {
  int zeros = open("/dev/zero", O_RDONLY);
  bool works = syscall(SYS_read, zeros, address, 1) == 1;
  close(zeros);
  return works;
}

static bool is_filled(const char *data, size_t size, char fill) {
  return data[0] == fill && !memcmp(data, data + 1, size - 1);
}

static Block *allocate(size_t size) { return arena_allocate((Request){.size = size, .alignment = 64}); }

static Held make(uint64_t *seed, char fill) {
  Request request = {.size = 1 + below(seed, (size_t)1 << below(seed, 19)), .alignment = 1u << below(seed, 7)};
  request.offset = request.alignment > 16 && below(seed, 2) ? 16 : 0;
  Held made = {.size = request.size};
  if (arena_is_small(request.size) && below(seed, 2)) {
    made.data = arena_pack(request, &provenance);
    EXPECT(made.data && arena_holds(made.data) && !arena_find(made.data));
  } else {
    Block *block = made.block = arena_allocate(request);
    EXPECT(block && block->size == request.size && !block->allocation.escaped.call);
    made.data = block->data;
    block->allocation.escaped.call = "the last owner";
    if (below(seed, 4) == 0) {
      arena_zero(block);
      EXPECT(is_filled(made.data, made.size, 0));
    }
  }
  EXPECT((uintptr_t)made.data % request.alignment == request.offset);
  memset(made.data, fill, made.size);
  return made;
}

static Block *examine(uint64_t *seed, Held made, char fill, const int ends[2]) {
  EXPECT(is_filled(made.data, made.size, fill));
  Block *block = made.block ? made.block : arena_adopt(made.data + below(seed, made.size));
  EXPECT(block && block->data == made.data && block->size == made.size);
  EXPECT(made.block || (block->allocation.made.call == provenance.made.call && block->reach.from_numpy && !block->allocation.escaped.call));
  EXPECT(arena_find_live(block->data + below(seed, block->size)) == block);
  EXPECT((size_t)(block->data - block->body.start) < page_size + 64);
  EXPECT(made.block || (block->data - block->body.start >= 32 && block->body.end - block_span(block).end >= 32));
  if (block->guard != GUARD_NONE)
    EXPECT(!is_readable(block->body.end, ends) && !is_readable(block->body.start - 1, ends));
  size_t reach = below(seed, 2) ? REDZONE_NEAR : REDZONE_ALL;
  char *hit = below(seed, 2) ? block->data - 1 - below(seed, MIN(reach, page_size))
                             : block->data + block->size + below(seed, 64);
  if (span_holds(block->body, hit)) {
    *hit = 0;
    Span damage = arena_take_damage(block, reach);
    EXPECT(damage.start == hit && damage.end == hit + 1);
  }
  EXPECT(!arena_take_damage(block, REDZONE_ALL).start);
  block->allocation.escaped.call = "the last owner";
  return block;
}

static void *work(void *argument) {
  uint64_t seed = (uintptr_t)argument;
  Held live[LIVE] = {0};
  int ends[2];
  EXPECT(!pipe(ends));
  for (int step = 0; step < STEPS; step++) {
    size_t i = below(&seed, LIVE);
    if (live[i].data) arena_free(examine(&seed, live[i], (char)(i + 1), ends), below(&seed, 3) == 0);
    live[i] = live[i].data ? (Held){0} : make(&seed, (char)(i + 1));
  }
  return NULL;
}

static void check_quarantine(const int ends[2]) {
  Block *freed = allocate(100);
  BlockRef stale = block_ref(freed);
  char *address = freed->data;
  arena_free(freed, true);
  Block *next = allocate(100);
  EXPECT(!block_if_live(stale));
  if (freed->guard != GUARD_NONE) EXPECT(next != freed && !is_readable(address, ends) && arena_find(address) == freed);
}

static void check_open_guards(const int ends[2]) {
  Block *blocks[100];
  for (size_t i = 0; i < COUNT(blocks); i++) {
    Block *block = blocks[i] = allocate(256);
    if (block->guard == GUARD_NONE) continue;
    EXPECT(arena_open_guard(block, block->body.end + 5) && arena_open_guard(block, block->body.end));
    EXPECT(is_readable(block->body.end, ends) && !is_writable(block->body.end) && is_writable(block->data));
  }
  for (size_t i = COUNT(blocks); i--;) {
    if (i == COUNT(blocks) - 10) arena_close_guards();
    if (i > COUNT(blocks) - 10) arena_free(blocks[i], false);
    EXPECT(blocks[i]->guard == GUARD_NONE || !is_readable(blocks[i]->body.end, ends));
    if (i <= COUNT(blocks) - 10) arena_free(blocks[i], false);
  }
}

/* Fills whole slabs, damages a few cells that have no block, and empties the slabs for cells of another size. */
static void check_hoards(void) {
  static char *hoard[6000];
  for (size_t size = 8; size < 1000; size *= 10) {
    for (size_t i = 0; i < COUNT(hoard); i++)
      memset(hoard[i] = arena_pack((Request){.size = size, .alignment = 64}, &provenance), (char)i, size);
    for (size_t i = 0; i < COUNT(hoard); i += 997) hoard[i][size] = 0;
    arena_adopt_damaged();
    for (size_t i = 0; i < COUNT(hoard); i++) {
      EXPECT(is_filled(hoard[i], size, (char)i) && (arena_find(hoard[i]) != NULL) == (i % 997 == 0));
      EXPECT(!arena_free_without_block(hoard[i] + 1));
      if (i % 2 || !arena_free_without_block(hoard[i])) arena_free(arena_adopt(hoard[i]), false);
      EXPECT(!arena_adopt(hoard[i]) && !arena_free_without_block(hoard[i]));
    }
  }
}

static Lock shown_lock;
static BlockRef shown;
static atomic_bool is_done;

static void *check_what_is_shown(void *unused) {
  while (!is_done) {
    lock(&shown_lock);
    BlockRef ref = shown;
    unlock(&shown_lock);
    Block copy;
    EXPECT(!arena_take_damage_if_live(ref, REDZONE_ALL, &copy).start);
    sched_yield();
  }
  return unused;
}

/* A check that overlapped a free would fault, or take the next owner's data for damage. */
static void check_race_with_free(void) {
  pthread_t checker;
  pthread_create(&checker, NULL, check_what_is_shown, NULL);
  for (uint64_t seed = 7, step = 0; step < STEPS; step++) {
    Block *block = allocate(1 + below(&seed, 4000));
    lock(&shown_lock);
    shown = block_ref(block);
    unlock(&shown_lock);
    memset(block->data, 0, block->size);
    arena_free(block, below(&seed, 2));
  }
  is_done = true;
  pthread_join(checker, NULL);
}

static void check_mappings_come_back(void) {
  static Block *blocks[3000];
  size_t before = pages_count_mappings();
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = allocate(1 + i * 7);
    memset(blocks[i]->data, (char)i, blocks[i]->size);
  }
  EXPECT(arena_takes_many_mappings() && pages_count_mappings() > before + COUNT(blocks) / 2);
  arena_give_back_mappings();
  EXPECT(!arena_takes_many_mappings() && pages_count_mappings() < before + COUNT(blocks) / 10);
  for (size_t i = 0; i < COUNT(blocks); i++) {
    EXPECT(is_filled(blocks[i]->data, blocks[i]->size, (char)i) && !arena_take_damage(blocks[i], REDZONE_ALL).start);
    arena_free(blocks[i], true);
  }
}

static void run(Setup setup) {
  ArenaLimits limits = arena_default_limits();
  page_size = MAX(page_size, setup.page_size);
  limits.own_mappings = setup.own_mappings;
  limits.markers &= setup.markers;
  limits.quarantine_bytes = 100 * page_size;
  fit_region(&limits);
  int ends[2];
  EXPECT(arena_init(limits) && !pipe(ends));
#ifndef __SANITIZE_THREAD__ /* Its own mappings would be counted. */
  if (setup.own_mappings == SIZE_MAX && !limits.markers && pages_mapping_limit() < 100000) check_mappings_come_back();
#else
  (void)check_mappings_come_back;
#endif
  check_quarantine(ends);
  check_open_guards(ends);
  check_hoards();
  check_race_with_free();
  pthread_t threads[THREADS];
  for (size_t i = 0; i < COUNT(threads); i++) pthread_create(&threads[i], NULL, work, (void *)(i + 1));
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  EXPECT(!allocate(0) && !allocate(SIZE_MAX));
}

int main(void) {
  const Setup setups[] = {{SIZE_MAX, 0, true}, {60, 0, true},        {0, 0, true},
                          {60, 0, false},      {SIZE_MAX, 0, false}, {60, 64 * KIB, true}};
  for (size_t i = 0; i < COUNT(setups); i++) {
    int status;
    if (!fork()) run(setups[i]), exit(0);
    EXPECT(wait(&status) > 0 && status == 0);
  }
  puts("ok");
}
