/* The file behind the event log. Its path is another process's descriptor, and can come to name any file, so nothing is
 * written before the file is known to be the one that was opened first. The caller holds the event lock. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/base.h"

/* A path that was given before still stands for the file that it named then. */
void logfile_choose(const char *path);
/* -1 if the log is out of reach. It stays open. */
int logfile_descriptor(void);
/* False once the process that holds the log under its path, and reads it, is gone. Needs no lock. */
bool logfile_has_reader(void);
/* Returns the offset of the first byte, or -1. */
off_t logfile_append(const struct iovec *parts, int count);
void logfile_overwrite(off_t offset, const char *bytes, size_t length);
/* Maps the byte at `offset` and the rest of its page, in the place of the `earlier` result if there is one. Or NULL. */
void *logfile_map(off_t offset, void *earlier);
