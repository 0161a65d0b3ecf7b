/* Writes one JSON object into a fixed buffer, without allocating, so that a signal handler can use it.
 * `key` is NULL inside an array. The caller holds the event lock. */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

void json_start(const char *prefix);
size_t json_length(void);
bool json_fits(void);
/* The line. An object that is not whole, or outgrew the buffer, ends with "cut" after its last complete field. */
void json_finish(bool is_whole, struct iovec parts[2]);

void json_open(const char *key, char bracket);
void json_close(char bracket);
void json_text(const char *key, const char *text); /* Left out if `text` is NULL. */
void json_number(const char *key, int64_t value);
void json_address(const char *key, const void *address);
void json_raw(const char *key, const char *json);
