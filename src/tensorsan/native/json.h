/* Writes one JSON object into a fixed buffer, without allocating, so that a signal handler can use it.
 * `key` is NULL inside an array. The caller holds the event lock. */
#pragma once

#include "base.h"

void json_start(const char *prefix);
/* The finished line. An object that outgrew the buffer is not valid, and gives a length of 0. */
const char *json_finish(size_t *length);

void json_open(const char *key, char bracket);
void json_close(char bracket);
void json_text(const char *key, const char *text); /* Left out if `text` is NULL. */
void json_number(const char *key, int64_t value);
void json_address(const char *key, const void *address);
void json_flag(const char *key, bool value); /* Left out if false. */
void json_numbers(const char *key, const int64_t *values, int count);
void json_raw(const char *key, const char *json);
