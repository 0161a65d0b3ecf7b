#include "base/json.h"

static char buffer[256 * KIB];
static size_t used, depth;
static size_t whole_fields; /* The length up to the start of the latest outermost field that began inside the buffer. */

static void put(char c) {
  if (used < sizeof buffer) buffer[used++] = c;
}

static void put_all(const char *text) {
  while (*text) put(*text++);
}

/* Bytes that are not ASCII pass as they are: the reader treats them as it treats file names. */
static void put_quoted(const char *text) {
  put('"');
  for (unsigned char c; (c = (unsigned char)*text); text++) {
    if (c >= ' ' && c != '"' && c != '\\') {
      put((char)c);
    } else {
      put_all("\\u00");
      put("0123456789abcdef"[c >> 4]);
      put("0123456789abcdef"[c & 15]);
    }
  }
  put('"');
}

static void put_digits(uint64_t value) {
  if (value >= 10) put_digits(value / 10);
  put((char)('0' + value % 10));
}

static void put_key(const char *key) {
  if (!depth && json_fits()) whole_fields = used;
  if (buffer[used - 1] != '{' && buffer[used - 1] != '[') put(',');
  if (key) {
    put_quoted(key);
    put(':');
  }
}

void json_start(const char *prefix) {
  used = depth = 0;
  put_all(prefix);
  whole_fields = used;
}

size_t json_length(void) { return used; }
bool json_fits(void) { return used < sizeof buffer; }

void json_finish(bool is_whole, struct iovec parts[2]) {
  is_whole &= json_fits();
  const char *end = is_whole ? "}\n" : ",\"cut\":true}\n";
  parts[0] = (struct iovec){buffer, is_whole ? used : whole_fields};
  parts[1] = (struct iovec){(char *)end, strlen(end)};
}

void json_open(const char *key, char bracket) {
  put_key(key);
  put(bracket);
  depth++;
}
void json_close(char bracket) {
  put(bracket);
  depth--;
}
void json_raw(const char *key, const char *json) {
  put_key(key);
  put_all(json);
}
void json_address(const char *key, const void *address) {
  put_key(key);
  put_digits((uintptr_t)address);
}

void json_text(const char *key, const char *text) {
  if (text) {
    put_key(key);
    put_quoted(text);
  }
}

void json_number(const char *key, int64_t value) {
  put_key(key);
  if (value < 0) put('-');
  put_digits(value < 0 ? -(uint64_t)value : (uint64_t)value);
}
