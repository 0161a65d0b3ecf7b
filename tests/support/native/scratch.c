/* Kernels with memory of their own. Many are wrong on purpose. A store that tests look for is marked with its name. */
#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static float *volatile last; /* Keeps the compiler from dropping a block. */

static float *floats(int64_t n) { return last = malloc(4 * n); }

int64_t scan(int64_t n, int64_t first, int64_t end) {
  float *sums = floats(n), *other = floats(n);
  sums[0] = 0;
  for (int64_t i = first; i < end; i++) {
    sums[i] = 1 + i; /* STORE scan */
  }
  int64_t result = sums[0];
  free(sums), free(other);
  return result;
}

void poke(int64_t way, int64_t n, int64_t at) {
  void *start = way == 0 ? calloc(n, 4) : way == 1 ? realloc(floats(1), 4 * n) : way == 2 ? aligned_alloc(64, 4 * n) : NULL;
  if (way == 3 && posix_memalign(&start, 64, 4 * n)) return;
  (last = start)[at] = 1;
  free(realloc(last, 8 * n));
}

void clear(int64_t n, int64_t bytes) {
  memset(floats(n), 0, bytes); /* STORE clear */
  free(last);
}

void in_rows(int64_t rows, int64_t bad_row) {
  for (int64_t row = 0; row < rows; row++) {
    floats(8)[7] = 1;
    if (row == bad_row) last[8] = 1; /* STORE in_rows */
    free(last);
  }
}

static void *scan_in_worker(void *end) { return scan(10, 0, (int64_t)end), NULL; }

void with_worker(int64_t end) {
  pthread_t worker;
  pthread_create(&worker, NULL, scan_in_worker, (void *)end);
  pthread_join(worker, NULL);
}

void *make(int64_t n) { return floats(n); }
void drop(float *block) { free(block); }

void put(float *block, int64_t at) {
  block[at] = 1; /* STORE put */
}

/* Each has a store that is in bounds beside one that is not. */
void border(float *x, int64_t n) {
  for (int64_t i = 0; i < n; i++) ((volatile float *)x)[i] = 1;
  ((volatile float *)x)[n] = 2; /* STORE border */
  ((volatile float *)x)[n - 1] = 3;
}

void after_rewrite(volatile float *x, int64_t n) {
  x[n] = x[n];
  x[n] = 7; /* STORE after_rewrite */
}

void in_parallel(float *x, int64_t n) {
#pragma omp parallel for num_threads(2)
  for (int64_t i = 0; i < n; i++) {
    x[i] = 5; /* STORE in_parallel */
  }
}

/* Its second call takes another path, which does no damage. */
void only_once(volatile float *x, int64_t n) {
  static int calls;
  if (!calls++) x[n] = 1;
  x[n - 1] = 1;
}

void logged(float *x, int64_t n, int64_t descriptor) {
  write(descriptor, "called\n", 7);
  x[0] += 1;
  x[n] = 1; /* STORE logged */
}

int64_t use_all_of_it(int64_t n) {
  char *block = (char *)floats(n);
  memset(block, 1, malloc_usable_size(block));
  free(last);
  return 1;
}

/* libc moves the block, and gives its memory to someone else. */
int64_t grown_by_libc() {
  static char text[4000];
  size_t size = 16;
  char *line = malloc(size);
  FILE *file = fmemopen(memset(text, 'x', sizeof text), sizeof text, "r");
  int64_t length = getline(&line, &size, file);
  fclose(file), free(line);
  for (int n = 200; n < 400; n += 8) free(strndup(text, n));
  return length;
}

#ifdef KEEPS_FREE
static void (*volatile release)(void *) = free;

void freed_by_pointer(int64_t n) {
  static char text[600];
  release(floats(n));
  memset(text, 'x', sizeof text);
  for (int n = 200; n < 599; n += 8) free(last = (float *)strndup(text, n));
}
#endif

void give_up(int64_t way) {
  float *block = floats(4);
  assert(way != 0 && "memory corruption");
  if (way == 1) abort();
  free(block);
  if (way == 2) free(last);
}

void on_stack(int64_t n) {
  volatile char name[8];
  for (int64_t i = 0; i < n; i++) name[i] = 'x';
}

void *map(int64_t bytes) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
void unmap(void *start, int64_t bytes) { munmap(start, bytes); }

/* strdup allocates inside libc, so its block has no padding. It is too large for glibc's caches, which check nothing. */
void *duplicate() {
  static char text[2000];
  return strdup(memset(text, 'x', sizeof text - 1));
}

void spoil(char *block) { memset(block + malloc_usable_size(block), 0x71, 8); }

void spoil_and_drop(int64_t spoils) {
  char *block = duplicate();
  if (spoils) spoil(block);
  last = realloc(block, 9000);
}

void grow(char *block) { last = realloc(block, 9000); }

/* No hook sees these, so a free takes effect at once. */
extern void *__libc_malloc(size_t);
extern void __libc_free(void *);

/* Overwrites the size field of a block that lies behind a free chunk. */
void underrun_behind_a_free_chunk() {
  enum { BYTES = 40000 }; /* Too large for glibc's caches. */
  char *before, *block;
  do {
    before = __libc_malloc(BYTES);
    block = (char *)floats(BYTES / 4);
  } while (block != before + BYTES + 16);
  __libc_free(before);
  ((volatile float *)block)[-2] = -1;
  free(block);
}
