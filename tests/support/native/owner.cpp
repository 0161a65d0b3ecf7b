// A library that owns memory, and frees it in each of the ways that C and C++ have.
#include <cstdlib>
#include <cstring>

extern "C" {
float *by_malloc(long n) { return static_cast<float *>(memset(malloc(4 * n), 0, 4 * n)); }
void by_free(float *data) { free(data); }
float *by_new(long n) { return new float[n](); }
// Calls the function in one word with the word before it, as a storage does with its deleter and its data.
void call_deleter(void **words) { reinterpret_cast<void (*)(void *)>(words[1])(words[0]); }
void with_local(void (*use)(float *)) {
  float local[8] = {1, 2, 3};
  use(local);
}
void by_delete(float *data) { delete[] data; }
}
