// Stands in for tcmalloc or jemalloc. glibc's `free` and `malloc_usable_size` cannot take its pointers, and its `free`
// refuses what `new` made.
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <new>

extern "C" {
void *__libc_memalign(size_t, size_t);
void __libc_free(void *);
[[noreturn]] void abort() noexcept;
}

struct Header {
  void *start;
  size_t size, is_from_new, nonsense;
};

static Header *header_of(void *data) { return static_cast<Header *>(data) - 1; }

static void *take(size_t size, size_t alignment, bool is_from_new) {
  size_t front = alignment < sizeof(Header) ? sizeof(Header) : alignment;
  char *start = size < size + front ? static_cast<char *>(__libc_memalign(front, size + front)) : nullptr;
  if (start) *header_of(start + front) = {start, size, is_from_new, ~size_t{0}};
  return start ? start + front : nullptr;
}

static void give_back(void *data, bool is_from_new) {
  if (data && header_of(data)->is_from_new != is_from_new) abort();
  if (data) __libc_free(header_of(data)->start);
}

extern "C" {
void *malloc(size_t size) noexcept { return take(size, 0, false); }
void free(void *data) noexcept { give_back(data, false); }
void *memalign(size_t alignment, size_t size) noexcept { return take(size, alignment, false); }
void *aligned_alloc(size_t alignment, size_t size) noexcept { return take(size, alignment, false); }
int posix_memalign(void **data, size_t alignment, size_t size) noexcept {
  return (*data = take(size, alignment, false)) ? 0 : ENOMEM;
}
void *calloc(size_t count, size_t size) noexcept { return memset(take(count * size, 0, false), 0, count * size); }
void *realloc(void *data, size_t size) noexcept {
  void *moved = take(size, 0, false);
  if (data) memcpy(moved, data, size < header_of(data)->size ? size : header_of(data)->size);
  free(data);
  return moved;
}
#ifdef KNOWS_SIZES
size_t malloc_usable_size(void *data) noexcept { return data ? header_of(data)->size : 0; }
#endif
}

// Single objects are left interchangeable with malloc's, as some libraries assume.
void *operator new(size_t size) { return malloc(size); }
void operator delete(void *data) noexcept { free(data); }
void operator delete(void *data, size_t) noexcept { free(data); }
void *operator new[](size_t size) { return take(size, 0, true); }
void *operator new[](size_t size, const std::nothrow_t &) noexcept { return take(size, 0, true); }
void operator delete[](void *data) noexcept { give_back(data, true); }
void operator delete[](void *data, size_t) noexcept { give_back(data, true); }
