/* Kernels for ctypes and cffi. Each trusts what it is given. One signature a line: build.py reads them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void fill(float *out, int64_t first, int64_t end, int64_t value) {
  for (int64_t i = first; i < end; i++) out[i] = value;
}

void fill_bytes(uint8_t *out, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; i++) out[i] = 7;
}

void fill_in_parallel(float *out, int64_t n) {
#pragma omp parallel for num_threads(2)
  for (int64_t i = 0; i < n; i++) out[i] = 1;
}

double total(const float *x, int64_t first, int64_t end) {
  double sum = 0;
  for (int64_t i = first; i < end; i++) sum += x[i];
  return sum;
}

void twice(const float *x, float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = 2 * x[i];
}

void copy(const uint32_t *x, uint32_t *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = x[i];
}

void add_into(const float *x, float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] += x[i];
}

void histogram(const int64_t *labels, int32_t *counts, int64_t n) {
  for (int64_t i = 0; i < n; i++) counts[labels[i]]++;
}

void row_sums(const float *x, float *out, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i++) out[i] = total(x, i * columns, (i + 1) * columns);
}

void strided_sums(const float *x, float *out, int64_t rows, int64_t columns, int64_t down, int64_t across) {
  for (int64_t i = 0; i < rows; i++) {
    out[i] = 0;
    for (int64_t j = 0; j < columns; j++) out[i] += x[i * down + j * across];
  }
}

void fill_tile(float *out, int64_t rows, int64_t columns, int64_t pitch) {
  for (int64_t i = 0; i < rows; i++) fill(out, i * pitch, i * pitch + columns, 5);
}

void channel_sums_nhwc(const float *x, float *out, int64_t n, int64_t h, int64_t w, int64_t c) {
  for (int64_t k = 0; k < c; k++) out[k] = 0;
  for (int64_t i = 0; i < n * h * w * c; i++) out[i % c] += x[i];
}

void product(const float *a, const float *b, float *c, int64_t m, int64_t n, int64_t k) {
  for (int64_t i = 0; i < m * n; i++) {
    c[i] = 0;
    for (int64_t j = 0; j < k; j++) c[i] += a[i / n * k + j] * b[j * n + i % n];
  }
}

void sums_either_way(int64_t is_by_column, const float *x, float *out, int64_t rows, int64_t columns) {
  strided_sums(x, out, rows, columns, is_by_column ? 1 : columns, is_by_column ? rows : 1);
}

void pick(const float *table, const int64_t *rows, float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = table[rows[i]];
}

/* A negative key gives a negative remainder. */
void pick_by_hash(const float *table, const int32_t *keys, float *out, int64_t n, int64_t buckets) {
  for (int64_t i = 0; i < n; i++) out[i] = table[(int32_t)((uint32_t)keys[i] * 65599) % buckets];
}

int64_t count_positive(const float *x, int64_t n) {
  int64_t count = 0;
  for (int64_t i = 0; i < n; i++) count += x[i] > 0;
  return count;
}

void keep_greatest(const float *x, float *greatest, int64_t n) {
  for (int64_t i = 0; i < n; i++)
    if (x[i] > *greatest) *greatest = x[i];
}

void mark_positive(const float *x, uint8_t *mask, int64_t n, int64_t clears_the_rest) {
  for (int64_t i = 0; i < n; i++)
    if (x[i] > 0 || clears_the_rest) mask[i] = x[i] > 0;
}

void widen(const float *x, double *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = x[i];
}

void call_back(const float *x, void *function) { ((void (*)(float))function)(*x); }

void fill_random(float *out, int64_t n) {
  for (int64_t i = 0; i < n; i++) out[i] = rand() % 1000;
}

void stamp(const float *x, double *out) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *out = x[0] + now.tv_nsec;
}

/* Sorts its input as it goes. */
double median(float *x, int64_t n) {
  for (int64_t i = 1; i < n; i++)
    for (int64_t j = i; j && x[j - 1] > x[j]; j--) {
      float swapped = x[j];
      x[j] = x[j - 1], x[j - 1] = swapped;
    }
  return x[n / 2];
}

struct job {
  int64_t n;
  float *out;
};

void run_job(const struct job *job) { fill(job->out, 0, job->n, 3); }

void fill_each(float **outs, int64_t count, int64_t n) {
  for (int64_t i = 0; i < count; i++) fill(outs[i], 0, n, 4);
}

static float *kept;

void keep(float *out) { kept = out; }
void fill_kept(int64_t n) { fill(kept, 0, n, 6); }
int64_t make_buffer(int64_t n) { return (int64_t)calloc(n, sizeof(float)); }
void drop_buffer(void *buffer) { free(buffer); }

void log_to_path(const float *x, const char *path) {
  FILE *file = fopen(path, "a");
  fprintf(file, "%g\n", x[0]);
  fclose(file);
}

int64_t log_to_descriptor(const float *x, int64_t descriptor) { return write(descriptor, x, sizeof *x); }
void count_call(const float *x, int64_t *counter) { *counter += 1 + (x[0] != x[0]); }
void count_in_kept(const float *x) { *kept += 1 + (x[0] != x[0]); }

/* Returns only in the given process, as a kernel that hands its work to a pool of threads would. */
void wait_unless_in(const float *x, int64_t process) {
  while (x && getpid() != process) sleep(9);
}

void pause_then_fill(float *out, int64_t n) {
  usleep(30000);
  fill(out, 0, n, 8);
}

/* Refreshes the periodic halo of the n elements at `u`. */
void wrap(float *u, int64_t n) { u[-1] = u[n - 1], u[n] = u[0]; }

void add_to_kept(const float *x, int64_t at) { kept[at] += x[0]; }

/* y = A x, for a square matrix that is stored by column. */
void apply_by_column(const float *a, const float *x, float *y, int64_t n) {
  for (int64_t i = 0; i < n; i++) {
    y[i] = 0;
    for (int64_t j = 0; j < n; j++) y[i] += a[i + j * n] * x[j];
  }
}

/* The mean of each element's four neighbours, for the first `rows` rows. */
void smooth(const float *u, float *out, int64_t rows, int64_t columns, int64_t pitch) {
  for (int64_t i = 0; i < rows * columns; i++) {
    const float *at = u + i / columns * pitch + i % columns;
    out[i] = (at[-1] + at[1] + at[-pitch] + at[pitch]) / 4;
  }
}

/* A thread that adds 1 to the kept buffer's first element whenever `overlap` asks, so that it does so during a call. */
static _Atomic int requests;

static void *serve(void *unused) {
  for (;; usleep(100))
    if (requests) kept[0] += 1, requests--;
  return unused;
}

void start_helper(void) { pthread_create(&(pthread_t){0}, NULL, serve, NULL); }

/* A copy of the process has no helper, and goes on alone. */
void overlap(const float *x, int64_t process) {
  for (requests += x && getpid() == process; requests;) usleep(100);
}

/* Sets flags[0], and waits until another thread sets flags[1]. */
void meet(const float *x, volatile int32_t *flags, int64_t process) {
  for (flags[0] = 1; x && getpid() == process && !flags[1];) usleep(100);
}
