/* An error on a line with `# tensorsan: ignore` must not stop the program, and only Python can judge a comment.
 * So errors are left to Python once any of the program's files is seen to have one. No file is read before a finding.
 */
#pragma once

#include "base/base.h"

/* For each file that may hold a culprit. The path must never be freed. Calls must not overlap. */
void comments_note_file(const char *path);
/* After a finding is recorded, and before its verdict. Safe in a signal handler. */
void comments_look(void);
/* Whether that has found one. */
extern bool comments_exist;
