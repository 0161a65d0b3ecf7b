#include "base/comments.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"

/* The start of lint/source.py's pattern. */
static const char MARK[] = "tensorsan:";

bool comments_exist;

static struct {
  const char *_Atomic path;
  atomic_bool was_read;
} files[16384];
static size_t file_count;

void comments_note_file(const char *path) {
  size_t at = mix_text(0, path) % COUNT(files);
  while (files[at].path && strcmp(files[at].path, path)) at = (at + 1) % COUNT(files);
  if (files[at].path) return;
  if (file_count == COUNT(files) / 2) {
    comments_exist = true; /* It may have one. */
  } else {
    files[at].path = path;
    file_count++;
  }
}

static bool has_mark(const char *path) {
  struct stat found;
  /* A script may have come through a pipe. */
  int file = stat(path, &found) || !S_ISREG(found.st_mode) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char text[1024];
  bool has_it = false;
  ssize_t length;
  for (off_t at = 0; !has_it && (length = pread(file, text, sizeof text, at)) > 0; at += sizeof text - sizeof MARK)
    has_it = memmem(text, (size_t)length, MARK, strlen(MARK));
  close(file);
  return has_it;
}

void comments_look(void) {
  if (options.on_error != ON_ERROR_STOP || is_sandboxed) return;
  int saved_errno = errno;
  for (size_t i = 0; i < COUNT(files) && !comments_exist; i++) {
    if (!files[i].path || files[i].was_read) continue;
    if (has_mark(files[i].path)) comments_exist = true;
    files[i].was_read = true;
  }
  if (comments_exist) options.on_error = ON_ERROR_ASK;
  errno = saved_errno;
}
