#include "log/logfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/pages.h"

/* Far from the numbers that the program gets, and below 1024, so that the descriptor table stays small. */
#define HIGH_DESCRIPTOR 1000
#define SPARE_DESCRIPTORS 8

typedef struct {
  char path[PATH_MAX];
  dev_t device;
  ino_t inode;
  /* Held, since a program may use up its descriptors or give up its rights. It may also close this one. */
  int descriptor;
} LogFile;

static LogFile files[2] = {{.descriptor = -1}, {.descriptor = -1}}; /* `tensorsan.check` leaves one and comes back. */
static LogFile *file = files;
static char *window; /* The pages that were overwritten last. */
static off_t window_start;

static size_t page_bytes(void) { return (size_t)getpagesize(); }
static off_t page_of(off_t offset) { return offset & -(off_t)page_bytes(); }
static bool is_log(const struct stat *found) { return found->st_dev == file->device && found->st_ino == file->inode; }

static bool holds_log(int descriptor) {
  struct stat found;
  return descriptor >= 0 && !fstat(descriptor, &found) && is_log(&found);
}

bool logfile_has_reader(void) {
  struct stat found;
  return stat(file->path, &found) ? errno != ENOENT && errno != ESRCH : is_log(&found);
}

static int move_up(int descriptor) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  int lowest = (int)MIN(limit.rlim_cur, HIGH_DESCRIPTOR + SPARE_DESCRIPTORS) - SPARE_DESCRIPTORS;
  int high = fcntl(descriptor, F_DUPFD_CLOEXEC, lowest);
  if (high < 0) return descriptor;
  close(descriptor);
  return high;
}

int logfile_descriptor(void) {
  if (holds_log(file->descriptor)) return file->descriptor;
  /* Checked before it is opened too, because opening a pipe or a device has effects of its own. */
  struct stat found;
  if (stat(file->path, &found) || !is_log(&found)) return -1;
  int opened = open(file->path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (holds_log(opened)) {
    file->descriptor = move_up(opened);
    return file->descriptor;
  }
  if (opened >= 0) close(opened);
  return -1;
}

void logfile_choose(const char *path) {
  if (window) munmap(window, 2 * page_bytes());
  window = NULL;
  if (strcmp(file->path, path)) file = &files[file == files];
  if (!strcmp(file->path, path)) return;
  if (holds_log(file->descriptor)) close(file->descriptor);
  struct stat found = {0};
  stat(path, &found);
  *file = (LogFile){.device = found.st_dev, .inode = found.st_ino, .descriptor = -1};
  strncpy(file->path, path, sizeof file->path - 1);
  logfile_map(0, NULL); /* While the file is mapped, no other can get its inode number. */
}

static void lock_file(int descriptor, short type) {
  while (fcntl(descriptor, F_SETLKW, &(struct flock){.l_type = type, .l_len = 1}) && errno == EINTR) continue;
}

off_t logfile_append(const struct iovec *parts, int count) {
  int descriptor = logfile_descriptor();
  if (descriptor < 0) return -1;
  ssize_t length = 0;
  for (int i = 0; i < count; i++) length += (ssize_t)parts[i].iov_len;
  lock_file(descriptor, F_WRLCK); /* Forked processes share the descriptor's position. */
  off_t end = writev(descriptor, parts, count) == length ? lseek(descriptor, 0, SEEK_CUR) : -1;
  lock_file(descriptor, F_UNLCK);
  return end < 0 ? -1 : MAX(end - length, 0);
}

static char *map(off_t start, size_t length, void *at) {
  int descriptor = logfile_descriptor(), flags = MAP_SHARED | (at ? MAP_FIXED : 0);
  if (!at) at = pages_own_address(length);
  char *mapped = descriptor < 0 ? MAP_FAILED : mmap(at, length, PROT_READ | PROT_WRITE, flags, descriptor, start);
  return mapped == MAP_FAILED ? NULL : mapped;
}

/* pwrite would append, as the descriptor is opened for that. */
void logfile_overwrite(off_t offset, const char *bytes, size_t length) {
  if (!window || window_start != page_of(offset)) {
    window_start = page_of(offset);
    window = map(window_start, 2 * page_bytes(), window);
  }
  if (window) memcpy(window + (offset - window_start), bytes, length);
}

void *logfile_map(off_t offset, void *earlier) {
  char *page = map(page_of(offset), page_bytes(), (void *)((uintptr_t)earlier & -page_bytes()));
  return page ? page + (offset - page_of(offset)) : NULL;
}
