/* Native code with effects outside the process, and handlers of its own. Each function that takes `x` is repeated. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int64_t load(const char *path, float *x, int64_t n) {
  FILE *file = fopen(path, "rb");
  if (!file) return -1;
  int64_t count = fread(x, 4, n, file);
  fclose(file);
  return count;
}

/* On an empty file it would read before the start. */
double last_loaded(int64_t descriptor, float *x, int64_t n) { return x[read(descriptor, x, 4 * n) / 4 - 1]; }

double last_of_path(const char *path, float *x, int64_t n) { return x[load(path, x, n) - 1]; }

double total_if_readable(const char *path, const float *x, int64_t n) {
  float first, total = 0;
  if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) || load(path, &first, 1) != 1) return -1;
  while (n--) total += x[n];
  return total;
}

int64_t try_lock(const float *x, int64_t descriptor) { return flock(descriptor, LOCK_EX | LOCK_NB); }

int64_t run_command(const float *x, const char *command) { return system(command); }

void count_in_protected(const float *x, char *page) {
  mprotect(page, 1, PROT_READ | PROT_WRITE);
  ++*page;
  mprotect(page, 1, PROT_READ);
}

int64_t take_and_punch(const float *x, char *page) {
  int64_t first = *page;
  madvise(page, getpagesize(), MADV_REMOVE);
  return first;
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

/* Takes its time only in a copy of `process`, so that whatever interrupts it comes during a repeat. */
void linger_in_copy(const float *x, int64_t process, int64_t milliseconds) {
  for (double end = seconds(CLOCK_MONOTONIC) + milliseconds / 1e3;
       getpid() != process && seconds(CLOCK_MONOTONIC) < end;)
    continue;
}

double sleep_then_total(const float *x, int64_t n) {
  float total = 0;
  usleep(700000);
  while (n--) total += x[n];
  return total;
}

/* Takes 50 ms of processor time between its last read and its last write. */
void slow_increment(volatile float *x, int64_t index) {
  float value = x[index];
  for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.05; seconds(CLOCK_THREAD_CPUTIME_ID) < end;) continue;
  x[index] = value + 1;
}

void fill_window(float *x, int64_t start, int64_t count) {
  while (count--) x[start + count] = 1;
}

void fill_rows(float *x, int64_t rows, int64_t columns) { fill_window(x, 0, rows * columns); }

void fill_percent(float *x, int64_t percent) { fill_window(x, 0, 1000 * percent / 100); }

typedef struct {
  float *x;
  int64_t n;
} Job;

static void *work(void *job) {
  fill_window(((Job *)job)->x, 0, ((Job *)job)->n);
  return NULL;
}

void fill_on_threads(float *x, int64_t n, int64_t count) {
  pthread_t threads[count];
  Job job = {x, n};
  for (int64_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, &job);
  for (int64_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static __thread sigjmp_buf *volatile escape;
static char *guarded_page;

static void jump_out(int number) {
  if (escape) siglongjmp(*escape, 1);
  abort();
}

static void unprotect(int number) { mprotect(guarded_page, 1, PROT_READ | PROT_WRITE); }
static void report_and_exit(int number) { _exit(3); }
static void report_and_retire(int number) { signal(number, SIG_DFL); }

void install_handler(int64_t which) {
  signal(SIGSEGV, (sighandler_t[]){jump_out, unprotect, report_and_exit, report_and_retire}[which]);
}

int64_t is_readable(const volatile char *address) {
  sigjmp_buf here;
  if (sigsetjmp(here, 1)) return escape = NULL, 0;
  escape = &here;
  *address;
  return escape = NULL, 1;
}

void write_through_protection(volatile char *page) {
  mprotect(guarded_page = (char *)page, 1, PROT_READ);
  *page = 7;
}

void leave(int64_t status) { _exit(status); }

static void *work_and_say_so(void *job) {
  usleep(20000);
  work(job);
  return (void *)(((volatile Job *)job)->n = 0);
}

/* Returns at once, and gives the address of a number that is 0 when the thread is done. */
int64_t fill_in_background(float *x, int64_t n) {
  static Job job;
  pthread_t thread;
  job = (Job){x, n};
  pthread_create(&thread, NULL, work_and_say_so, &job);
  pthread_detach(thread);
  return (int64_t)&job.n;
}

/* The length is in the data, so nothing in the arguments tells one call from another. */
void fill_as_told(float *x) { fill_window(x, 1, (int64_t)x[0]); }

static float *kept_end;

void keep_end(float *end) { kept_end = end; }

void fill_to_kept_end(float *x) {
  while (x != kept_end) *(volatile float *)x += 1, x++;
}

void fill_range(float *begin, float *end) { keep_end(end), fill_to_kept_end(begin); }

double last_by_file_size(const float *x, int64_t descriptor) {
  struct stat file;
  return fstat(descriptor, &file) ? -1 : x[file.st_size / 4 - 1];
}
