#include "intercept/direct/imports.h"

#include <stdio.h>
#include <stdlib.h>

#include "os/libraries.h"
#include "os/patch.h"

#define PREFIX "_ZN2at4_ops"
#define FUNCTION "4callE"
#define HOME "libtorch_cpu.so"

typedef struct {
  void **word;
  const char *symbol;
  void *function; /* NULL unless the importing library also defines it. */
} Place;

/* A search goes through all the keys, so they lie side by side. */
static uint32_t *keys;
static Place *places;
static size_t count;

static uint32_t key_of(const char *text, size_t length) {
  uint64_t hash = 0;
  while (length--) hash = hash * 31 + (unsigned char)*text++;
  return (uint32_t)mix(hash, 0);
}

/* The length of the symbol up to its parameters, or 0 if it is no operator's. */
static size_t name_length(const char *symbol) {
  if (!starts_with(symbol, PREFIX)) return 0;
  char *name;
  size_t length = strtoul(symbol + strlen(PREFIX), &name, 10);
  bool is_call = strnlen(name, length) == length && starts_with(name + length, FUNCTION);
  return is_call ? (size_t)(name - symbol) + length + strlen(FUNCTION) : 0;
}

/* These libraries are never unloaded. */
static int list_library(Library *library, size_t size UNUSED, void *context UNUSED) {
  const char *file = basename(library->dlpi_name);
  const ElfW(Dyn) *dynamic = library_dynamic(library);
  if (!dynamic || !(starts_with(file, HOME) || starts_with(file, "libtorch_python.so"))) return 0;
  Tables tables = library_tables(library->dlpi_addr, dynamic);
  const ElfW(Rela) *first = tables.relocations[1].first, *end = tables.relocations[1].end;
  size_t most = count + (size_t)(end - first);
  void *grown = realloc(keys, most * sizeof *keys);
  if (grown) keys = grown;
  if (!grown || !(grown = realloc(places, most * sizeof *places))) return 0;
  places = grown;
  for (const ElfW(Rela) *each = first; each < end; each++) {
    const ElfW(Sym) *symbol = &tables.symbols[ELF64_R_SYM(each->r_info)];
    const char *name = tables.names + symbol->st_name;
    size_t length = name_length(name);
    if (!length) continue;
    keys[count] = key_of(name, length);
    places[count++] = (Place){(void **)(library->dlpi_addr + each->r_offset), name,
                              symbol_is_exported(symbol) ? (void *)(library->dlpi_addr + symbol->st_value) : NULL};
  }
  return 0;
}

void imports_list(void) { dl_iterate_phdr(list_library, NULL); }

bool imports_find(const char *name, const char *overload, OperatorCode *code) {
  if (!starts_with(name, "aten::")) return false;
  name += strlen("aten::");
  char wanted[256];
  size_t length = strlen(name) + (*overload ? 1 + strlen(overload) : 0);
  snprintf(wanted, sizeof wanted, PREFIX "%zu%s%s%s" FUNCTION, length, name, *overload ? "_" : "", overload);
  uint32_t key = key_of(wanted, strlen(wanted));
  for (size_t i = 0; i < count; i++) {
    if (keys[i] != key || !places[i].function || !starts_with(places[i].symbol, wanted)) continue;
    *code = (OperatorCode){places[i].symbol, places[i].function, key};
    return true;
  }
  return false;
}

void imports_redirect(const OperatorCode *code, const void *replacement) {
  for (size_t i = 0; i < count; i++)
    if (keys[i] == code->key && *places[i].word == code->function)
      patch_word_unless_busy(places[i].word, (void *)replacement);
}
