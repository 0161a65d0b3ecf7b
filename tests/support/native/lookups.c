/* Kernels that trust the indices, coordinates and sizes that they are given. */
#include <stdint.h>

void gather(float *x, int64_t *index, float *out, int64_t count) {
  for (int64_t i = 0; i < count; i++) out[i] = x[index[i]];
}

void put_rows(float *cache, int32_t *slots, float *rows, int64_t count, int64_t width) {
  for (int64_t i = 0; i < count; i++)
    for (int64_t j = 0; j < width; j++) cache[slots[i] * width + j] = rows[i * width + j];
}

/* As x86-64 casts a number that fits no int32. */
static int32_t whole(float number) { return number > -2e9f && number < 2e9f ? (int32_t)number : INT32_MIN; }

void sample(float *image, float *points, float *out, int64_t count, int64_t width) {
  for (int64_t i = 0; i < count; i++) out[i] = image[whole(points[2 * i]) * width + whole(points[2 * i + 1])];
}

void first_column(int8_t *x, int8_t *out, int64_t rows, int64_t stride, int64_t is_wide) {
  for (int64_t row = 0; row < rows; row++) out[row] = x[is_wide ? row * stride : (int32_t)(row * stride)];
}

void copy(float *x, float *out, int64_t count) {
  for (int64_t i = 0; i < count; i++) out[i] = x[i];
}

void sum_segments(float *x, int64_t *ends, float *out, int64_t count, int64_t extra) {
  for (int64_t i = 0; i < count; i++)
    for (int64_t j = ends[i]; j < ends[i + 1] + extra; j++) out[i] += x[j];
}

void double_rows(float *x, float *out, int64_t rows, int64_t columns, int64_t row_stride) {
  for (int64_t i = 0; i < rows * columns; i++) out[i] = 2 * x[i / columns * row_stride + i % columns];
}
