#include "base/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#endif
#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif

#define LARGEST_UNCLAIMED (256 * MIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

size_t page_size;

void pages_init(void) { page_size = (size_t)sysconf(_SC_PAGESIZE); }

bool pages_have_markers(void) {
  char *page = pages_table(page_size);
  if (!page) return false;
  bool works = !madvise(page, page_size, MADV_GUARD_INSTALL);
  munmap(page, page_size);
  return works;
}

/* One of the first numbers in a file. Calls no allocator. */
static size_t read_number(const char *path, int position, size_t fallback) {
  char text[160] = {0}, *next = text;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool known = file >= 0 && read(file, text, sizeof text - 1) > 0;
  if (file >= 0) close(file);
  while (position--) strtoul(next, &next, 10);
  return known ? strtoul(next, NULL, 10) : fallback;
}

size_t pages_mapping_limit(void) { return read_number("/proc/sys/vm/max_map_count", 0, 65530); }

size_t pages_count_mappings(void) {
  char text[4096];
  size_t lines = 0;
  int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  for (ssize_t length; file >= 0 && (length = read(file, text, sizeof text)) > 0;)
    while (length--) lines += text[length] == '\n';
  if (file >= 0) close(file);
  return lines;
}

static size_t limit_on(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}

size_t pages_byte_limit(void) {
  size_t addresses = limit_on(RLIMIT_AS), data = limit_on(RLIMIT_DATA);
  return MIN(addresses, data);
}

static size_t left_of(int resource, int position_in_statm) {
  size_t limit = limit_on(resource);
  if (limit == SIZE_MAX) return limit;
  size_t used = read_number("/proc/self/statm", position_in_statm, 0) * page_size;
  return limit - MIN(used, limit);
}

size_t pages_bytes_left(void) {
  size_t addresses = left_of(RLIMIT_AS, 0), data = left_of(RLIMIT_DATA, 5);
  return MIN(addresses, data);
}

static bool map_exactly(char *start, size_t bytes, int protection, int flags) {
  char *mapped = mmap(start, bytes, protection, ANONYMOUS | MAP_FIXED_NOREPLACE | flags, -1, 0);
  if (mapped == start) return true;
  if (mapped != MAP_FAILED) { /* Before Linux 4.17 the address is only a hint. */
    munmap(mapped, bytes);
    errno = EEXIST;
  }
  return false;
}

/* Linux refuses a mapping that claims more memory than it has, and to fork a process with one. An impossible size must
 * fail as it would in malloc, but small mappings that have merged must not. */
bool pages_map(char *start, size_t bytes) {
  return map_exactly(start, bytes, READ_WRITE, bytes < LARGEST_UNCLAIMED ? MAP_NORESERVE : 0);
}

uintptr_t pages_top(void) {
  return (uintptr_t)1 << MIN(64 - __builtin_clzl((uintptr_t)__builtin_frame_address(0)), 47);
}

void *pages_own_address(size_t bytes) {
  static _Atomic size_t used;
  size_t offset = atomic_fetch_add(&used, round_up(bytes, (size_t)getpagesize()));
  return (void *)(pages_top() / 8 * 3 + offset); /* Below the arena, and as far from the kernel's own choices. */
}

void *pages_table(size_t bytes) {
  void *table = mmap(pages_own_address(bytes), bytes, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0);
  return table == MAP_FAILED ? NULL : table;
}

bool pages_open(GuardKind guard, char *start, size_t bytes) {
  if (guard == GUARD_UNMAPPED) return pages_map(start, bytes);
  return guard == GUARD_NONE || !madvise(start, bytes, MADV_GUARD_REMOVE);
}

bool pages_close(GuardKind guard, char *start, size_t bytes) {
  if (guard == GUARD_UNMAPPED) return !munmap(start, bytes);
  if (guard == GUARD_MARKER && !madvise(start, bytes, MADV_GUARD_INSTALL)) return true;
  pages_zero(start, bytes);
  return false;
}

void pages_protect(GuardKind guard, char *start, size_t bytes) {
  if (guard == GUARD_UNMAPPED)
    mprotect(start, bytes, PROT_NONE);
  else
    pages_close(guard, start, bytes);
}

bool pages_unprotect(GuardKind guard, char *start, size_t bytes) {
  return guard == GUARD_UNMAPPED ? !mprotect(start, bytes, READ_WRITE) : pages_open(guard, start, bytes);
}

bool pages_open_for_reading(GuardKind guard, char *start, size_t bytes) {
  if (guard == GUARD_UNMAPPED) return map_exactly(start, bytes, PROT_READ, 0);
  return guard == GUARD_MARKER && !mprotect(start, bytes, PROT_READ) && pages_open(guard, start, bytes);
}

void pages_close_for_reading(GuardKind guard, char *start, size_t bytes) {
  pages_close(guard, start, bytes);
  if (guard == GUARD_MARKER) mprotect(start, bytes, READ_WRITE);
}

void pages_zero(char *start, size_t bytes) {
  if (madvise(start, bytes, MADV_DONTNEED)) memset(start, 0, bytes); /* Locked pages cannot be dropped. */
}

void pages_copy_sparsely(char *start, const char *source, size_t bytes) {
  static _Alignas(64) char zeros[4 * KIB]; /* No page is smaller. */
  for (size_t done = 0, part; done < bytes; done += part) {
    part = MIN(bytes - done, sizeof zeros - (uintptr_t)(start + done) % sizeof zeros);
    /* Reading a page that was never written takes no memory. */
    const char *decisive = (source ? source : start) + done;
    if (!memcmp(decisive, zeros, part)) continue;
    memcpy(start + done, source ? decisive : zeros, part);
  }
}

bool pages_are_mapped(const char *start, size_t bytes) {
  char *first = page_start(start);
  return !msync(first, (size_t)(start - first) + bytes, MS_ASYNC);
}

bool pages_are_shared(const char *address) {
  FILE *maps = fopen("/proc/self/maps", "re");
  uintptr_t start, end;
  char access[5];
  bool shared = true;
  while (maps && fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3 && start <= (uintptr_t)address)
    if ((uintptr_t)address < end) shared = access[3] == 's';
  if (maps) fclose(maps);
  return shared;
}
