/* Reads the ELF tables of the files that are loaded.
 *
 * dladdr takes the lock that the loader holds while a library's constructors run, and one of those may be waiting for a
 * lock that the caller has. Nothing here takes that lock or allocates, so a signal handler may use it. */
#pragma once

#include <link.h>

#include "base/base.h"

typedef struct dl_phdr_info Library;

/* False if no loaded file holds the address. The program itself has an empty name. */
bool library_holding(const void *address, Library *found);
/* The segment of that type which holds the address, or NULL. */
const ElfW(Phdr) * library_segment(const Library *library, ElfW(Word) type, const void *address);
/* NULL if it has no dynamic section. */
const ElfW(Dyn) * library_dynamic(const Library *library);

typedef struct {
  const ElfW(Sym) * symbols;
  const char *names;
  const uint32_t *gnu_hash, *hash; /* Either may be NULL. */
  struct {
    const ElfW(Rela) * first, *end;
  } relocations[2]; /* For data and for calls, without those that name no symbol. */
} Tables;

Tables library_tables(uintptr_t base, const ElfW(Dyn) * dynamic);

typedef struct {
  const ElfW(Sym) * first, *end;
} Symbols;

/* Those in the hash table, which include all that are exported. */
Symbols library_symbols(const Tables *tables);

static inline bool symbol_is_exported(const ElfW(Sym) * symbol) {
  return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL;
}

typedef struct {
  const char *library; /* NULL if no loaded file holds the address. */
  const char *symbol;  /* NULL if nothing exported holds it. */
  uintptr_t offset;
} CodePlace;

CodePlace code_find(const void *address);
