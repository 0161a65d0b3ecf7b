#include "base/pattern.h"

#include <wchar.h>

#include "base/flags.h"

#define CHUNK_BYTES 512
#define SMALL_VIEW 1024
#define PACKED_REACH (16 * KIB)
#define REMNANT_SEARCH_BYTES MIB
#define SMALL_BYTE 16 /* Less than any part of the pattern. */
#define SMALL_SHORT 4096

Pattern pattern_for(const DType *dtype) {
  /* A double's payload begins with a float's, so a conversion between the two keeps it. */
  if (dtype->float_size == 8) return (Pattern){8, 0x7FF4B87A31E7B29F, 0x7FF7FFFFE0000000, true};
  if (dtype->float_size == 4) return (Pattern){4, 0x7FA5C3D17FA5C3D1, 0x7FBFFFFF7FBFFFFF, true};
  if (!strcmp(dtype->name, "bfloat16")) return (Pattern){2, 0x7FA57FA57FA57FA5, 0x7FBF7FBF7FBF7FBF, true};
  if (dtype->float_size == 2) return (Pattern){2, 0x7D5B7D5B7D5B7D5B, 0x7DFF7DFF7DFF7DFF, true};
  if (dtype->itemsize == 8) return (Pattern){8, 0x5A7E11C380000000, 0xFFFFFFFF00000000, true};
  /* Negative, since a run of time stamps or offsets passes through any positive value. */
  if (dtype->itemsize == 4) return (Pattern){4, 0xA57E9000A57E9000, 0xFFFFE000FFFFE000, false};
  return (Pattern){8, 0x5BC37E11D9A7E2B5, ~(uint64_t)0, true}; /* Narrow elements are judged by the word around them. */
}

bool pattern_is_shared(const DType *a, const DType *b) {
  return a == b || (a->float_size > 1 && a->float_size == b->float_size && pattern_for(a).bits == pattern_for(b).bits);
}

void pattern_fill_as(Span span, const DType *dtype, bool is_quiet) {
  Pattern pattern = pattern_for(dtype);
  uint64_t bits = pattern.bits;
  if (is_quiet && dtype->float_size > 1) /* The quiet bit is the one that the mask leaves out below the sign. */
    bits |= ~pattern.mask & (pattern.unit == 2   ? 0x7FFF7FFF7FFF7FFF
                             : pattern.unit == 4 ? 0x7FFFFFFF7FFFFFFF
                                                 : 1ull << 51);
  char *at = span.start;
  for (; at < span.end && (uintptr_t)at % 8; at++) *at = (char)(bits >> (uintptr_t)at % 8 * 8);
  if ((uint32_t)bits == bits >> 32 && at < span.end) { /* libc has the widest stores. */
    size_t units = (size_t)(span.end - at) / 8 * 2;
    at = (char *)(wmemset((wchar_t *)at, (wchar_t)bits, units) + units);
  }
  for (; at + 8 <= span.end; at += 8) *(uint64_t *)at = bits;
  for (; at < span.end; at++) *at = (char)(bits >> (uintptr_t)at % 8 * 8);
}

typedef struct {
  Pattern pattern;
  PatternMatch match;
  Span storage;
  size_t itemsize;
  bool is_small, counts;
  const void *replacement;
  char *found;
  size_t total;
  enum { CONTENT_UNKNOWN, CONTENT_NUMBERS, CONTENT_PACKED } content;
} Search;

static PatternMatch match_unit(const Search *search, const char *at) {
  size_t unit = search->pattern.unit;
  if (at < search->storage.start || at + unit > search->storage.end) return 0;
  uint64_t value = unit == 8 ? *(uint64_t *)at : unit == 4 ? *(uint32_t *)at : *(uint16_t *)at;
  uint64_t difference = (value ^ search->pattern.bits) & (~(uint64_t)0 >> (64 - 8 * unit));
  return !difference ? PATTERN_UNTOUCHED : !(difference & search->pattern.mask) ? PATTERN_COMPUTED : 0;
}

/* Quantised weights are kept in float tensors too, and such bytes hit a narrow pattern by chance. They also form other
 * signalling NaNs, which no arithmetic makes, and can be told by those. */
static bool is_among_packed_bytes(Search *search, const char *at) {
  size_t unit = search->pattern.unit;
  if (unit == 8) return false;
  const char *word = (const char *)((uintptr_t)at & ~(uintptr_t)7);
  if (word >= search->storage.start && word + 8 <= search->storage.end &&
      *(const uint64_t *)word == search->pattern.bits)
    return false;
  if (search->content != CONTENT_UNKNOWN) return search->content == CONTENT_PACKED;
  uint32_t sign = 1u << (8 * unit - 1), quiet = ~(uint32_t)search->pattern.mask & (sign - 1);
  uint32_t infinity = sign - 2 * quiet, own = (uint32_t)search->pattern.bits & (sign - 1);
  Span near = span_common((Span){(char *)at - PACKED_REACH, (char *)at + PACKED_REACH}, search->storage);
  bool is_packed = false;
  for (const char *other = near.start; other + unit <= near.end && !is_packed; other += unit) {
    uint32_t magnitude = (unit == 4 ? *(const uint32_t *)other : *(const uint16_t *)other) & (sign - 1);
    is_packed = magnitude > infinity && magnitude < infinity + quiet && magnitude != own;
  }
  search->content = is_packed ? CONTENT_PACKED : CONTENT_NUMBERS;
  return is_packed;
}

static bool matches_at(Search *search, const char *element) {
  size_t unit = search->pattern.unit;
  const char *at = (const char *)((uintptr_t)element & ~(unit - 1));
  PatternMatch match = match_unit(search, at);
  if (!(match & search->match)) return false;
  if (search->pattern.is_rare) return !is_among_packed_bytes(search, at);
  if (match == PATTERN_UNTOUCHED && search->is_small) return true;
  return match_unit(search, at - unit) || match_unit(search, at + unit); /* Random integers hit one unit by chance. */
}

static bool matches(Search *search, const char *element) {
  for (size_t offset = 0; offset < search->itemsize; offset += search->pattern.unit) /* A complex number has two. */
    if (matches_at(search, element + offset)) return true;
  return false;
}

/* A quick test that the compiler can vectorise. A match has its upper half in some 32-bit or 16-bit lane. */
static bool may_match(const Pattern *pattern, const char *start, size_t bytes) {
  uint32_t mask = (uint32_t)(pattern->mask >> 32), key = (uint32_t)(pattern->bits >> 32) & mask, any = 0;
  if (pattern->unit == 2) {
    for (size_t i = 0; i < bytes / 2; i++) any |= (((const uint16_t *)start)[i] & (uint16_t)mask) == (uint16_t)key;
  } else {
    for (size_t i = 0; i < bytes / 4; i++) any |= (((const uint32_t *)start)[i] & mask) == key;
  }
  return any;
}

static bool search_run(char *first, size_t count, size_t step, void *context) {
  Search *search = context;
  char *end = first + count * step;
  for (char *at = first; at < end; at += step) {
    if (step == search->itemsize && (uintptr_t)at % 8 == 0 && (at == first || (uintptr_t)at % CHUNK_BYTES == 0)) {
      size_t bytes;
      while ((bytes = MIN(CHUNK_BYTES - (uintptr_t)at % CHUNK_BYTES, (size_t)(end - at)) & ~(MAX(step, 8) - 1)) &&
             !may_match(&search->pattern, at, bytes))
        at += bytes;
      if (at >= end) break;
    }
    if (!matches(search, at)) continue;
    if (!search->counts) {
      search->found = at;
      return true;
    }
    size_t elements = step == search->itemsize && step < search->pattern.unit
                          ? MIN(8 - (uintptr_t)at % 8, (size_t)(end - at)) / step
                          : 1;
    search->total += elements;
    for (size_t i = 0; search->replacement && i < elements; i++)
      memcpy(at + i * search->itemsize, search->replacement, search->itemsize);
    at += (elements - 1) * step;
  }
  return false;
}

static Search plan_search(const View *view, const DType *dtype, PatternMatch match) {
  Search search = {.pattern = pattern_for(dtype),
                   .match = match,
                   .storage = view_storage(view),
                   .itemsize = view->dtype->itemsize,
                   .is_small = view_numel(view) <= SMALL_VIEW};
  /* Read as another type, the pattern is an ordinary value, so a whole word has to match. */
  if (!pattern_is_shared(view->dtype, dtype)) search.pattern = (Pattern){8, search.pattern.bits, ~(uint64_t)0, true};
  return search;
}

/* Narrow elements that still hold their part of the pattern, although the rest of their word has been written. */
typedef struct {
  uint64_t bits;
  size_t itemsize, total;
  const void *replacement;
  char *first, *last;
  unsigned lanes; /* A bit for each place in a word where one was seen. */
} Remnants;

static bool is_small_integer(const char *at, size_t itemsize) {
  int64_t value = integer_at(at, itemsize), small = itemsize == 1 ? SMALL_BYTE : SMALL_SHORT;
  return value >= -small && value <= small;
}

/* Stops at any other value that is not small. */
static bool collect_remnants(char *first, size_t count, size_t step, void *context) {
  Remnants *remnants = context;
  for (char *at = first; count--; at += step) {
    if (is_small_integer(at, remnants->itemsize)) continue;
    size_t lane = (uintptr_t)at % 8 & -remnants->itemsize;
    if (memcmp(at, (const char *)&remnants->bits + lane, remnants->itemsize)) return true;
    remnants->first = remnants->first ? remnants->first : at;
    remnants->last = at;
    remnants->total++;
    remnants->lanes |= 1u << lane;
    if (remnants->replacement) memcpy(at, remnants->replacement, remnants->itemsize);
  }
  return false;
}

/* One byte matches by chance all the time. In a mask, or among small labels and counts, a few are evidence enough. */
static Remnants find_remnants(const View *view, const DType *dtype) {
  Remnants remnants = {.bits = pattern_for(dtype).bits, .itemsize = dtype->itemsize};
  Span span = view_span(view);
  if (view->dtype != dtype || dtype->float_size || dtype->itemsize > 2 || span_bytes(span) > REMNANT_SEARCH_BYTES ||
      view_visit(view, span, collect_remnants, &remnants) || !remnants.total)
    return (Remnants){0};
  bool is_at_an_end =
      view_numel(view) >= 16 && (remnants.first == span.start || remnants.last + dtype->itemsize == span.end);
  size_t matching_bytes = (size_t)__builtin_popcount(remnants.lanes) * dtype->itemsize + is_at_an_end;
  return dtype_is_bool(dtype) || matching_bytes >= 3 ? remnants : (Remnants){0};
}

char *pattern_find(const View *view, Span window, const DType *dtype, PatternMatch match) {
  Search search = plan_search(view, dtype, match);
  view_visit(view, window, search_run, &search);
  bool seeks_remnants = !search.found && match & PATTERN_UNTOUCHED && window.end >= view_span(view).end;
  return seeks_remnants ? find_remnants(view, dtype).first : search.found;
}

void pattern_flag(const View *view, const DType *dtype, const View *flags) {
  Search search = plan_search(view, dtype, PATTERN_ANY);
  search.is_small = true;
  bool has_remnants = find_remnants(view, dtype).total;
  Cursor element = cursor_on(view), flag = cursor_on(flags);
  for (int64_t left = view_numel(view); left--; cursor_next(&element), cursor_next(&flag))
    *flag.at |= has_remnants ? !is_small_integer(element.at, search.itemsize) : matches(&search, element.at);
}

size_t pattern_count(const View *view, const DType *dtype, const void *replacement) {
  Remnants remnants = find_remnants(view, dtype);
  if (remnants.total) {
    Remnants again = {.bits = remnants.bits, .itemsize = remnants.itemsize, .replacement = replacement};
    if (replacement) view_visit(view, view_span(view), collect_remnants, &again);
    return remnants.total;
  }
  Search search = plan_search(view, dtype, dtype->float_size > 1 ? PATTERN_ANY : PATTERN_UNTOUCHED);
  search.counts = search.is_small = true;
  search.replacement = replacement;
  view_visit(view, view_span(view), search_run, &search);
  return search.total;
}
