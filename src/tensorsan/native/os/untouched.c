#include "os/untouched.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/pages.h"

#define WINDOW_PAGES 512 /* A huge page, where pages have 4 kB. */

/* mincore would not do: it cannot tell a page that was swapped out from one that never held anything. */
static int open_page_map(void) { return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC); }

typedef struct {
  Span pages;
  uint64_t entries[WINDOW_PAGES];
} Window;

static char *window_end(const char *at) { return (char *)round_up((uintptr_t)at + 1, WINDOW_PAGES * page_size); }

static bool read_window(int map, Window *window, Span span) {
  window->pages = (Span){page_start(span.start), page_start(span.end + page_size - 1)};
  size_t bytes = span_bytes(window->pages) / page_size * sizeof *window->entries;
  off_t offset = (off_t)((uintptr_t)window->pages.start / page_size * sizeof *window->entries);
  return pread(map, window->entries, bytes, offset) == (ssize_t)bytes;
}

/* Bit 63 says present and bit 62 swapped. */
static bool is_touched(const Window *window, const char *at) {
  return window->entries[(size_t)(at - window->pages.start) / page_size] >> 62;
}

bool untouched_visit_others(Span span, SpanVisitor visit, void *context, bool *is_all) {
  int map = open_page_map();
  bool is_known = map >= 0;
  Window window;
  *is_all = true;
  for (char *at = span.start; is_known && at < span.end; at = window_end(at)) {
    is_known = read_window(map, &window, (Span){at, MIN(window_end(at), span.end)});
    for (char *page = window.pages.start; is_known && page < window.pages.end; page += page_size) {
      char *first = page;
      while (page < window.pages.end && is_touched(&window, page)) page += page_size;
      if (page > first && visit) visit(span_common((Span){first, page}, span), context);
      *is_all &= page >= window.pages.end;
    }
  }
  if (map >= 0) close(map);
  return is_known;
}

static bool fill_window(int map, Span span, Span around, PageTest wanted, SpanVisitor fill, void *context) {
  Window before, after;
  if (!read_window(map, &before, around)) return false;
  bool has_filled = false;
  for (char *at = page_start(span.start); at < span.end; at += page_size) {
    Span page = span_common((Span){at, at + page_size}, around);
    if (is_touched(&before, at) || !wanted(page, context)) continue;
    fill(page, context);
    before.entries[(size_t)(at - before.pages.start) / page_size] = ~(uint64_t)0;
    has_filled = true;
  }
  if (!has_filled || !read_window(map, &after, around)) return true;
  for (char *at = before.pages.start; at < before.pages.end; at += page_size)
    if (!is_touched(&before, at) && is_touched(&after, at))
      fill(span_common((Span){at, at + page_size}, around), context);
  return true;
}

bool untouched_fill(Span span, Span around, PageTest wanted, SpanVisitor fill, void *context) {
  int map = open_page_map();
  bool is_known = map >= 0;
  for (char *at = span.start; is_known && at < span.end; at = window_end(at)) {
    Span window = {window_end(at) - WINDOW_PAGES * page_size, window_end(at)};
    is_known = fill_window(map, span_common(window, span), span_common(window, around), wanted, fill, context);
  }
  if (map >= 0) close(map);
  return is_known;
}
