#include "os/libraries.h"

#include <errno.h>

const ElfW(Phdr) * library_segment(const Library *library, ElfW(Word) type, const void *address) {
  uintptr_t offset = (uintptr_t)address - library->dlpi_addr;
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == type && offset - segment->p_vaddr < segment->p_memsz) return segment;
  return NULL;
}

const ElfW(Dyn) * library_dynamic(const Library *library) {
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == PT_DYNAMIC) return (const ElfW(Dyn) *)(library->dlpi_addr + segment->p_vaddr);
  return NULL;
}

typedef struct {
  const void *address;
  Library *found;
} Search;

static int stop_if_holding(Library *library, size_t size UNUSED, void *context) {
  Search *search = context;
  if (!library_segment(library, PT_LOAD, search->address)) return 0;
  *search->found = *library;
  return 1;
}

bool library_holding(const void *address, Library *found) {
  return address && dl_iterate_phdr(stop_if_holding, &(Search){address, found});
}

/* The loader adds the base to the addresses in a dynamic section, unless that section is read-only. The comparison is
 * signed, because a vDSO may be linked at the top of the address space. */
static const void *relocated(uintptr_t base, uintptr_t address) {
  return (const void *)(address && (intptr_t)address < (intptr_t)base ? base + address : address);
}

Tables library_tables(uintptr_t base, const ElfW(Dyn) * dynamic) {
  uintptr_t value[DT_NUM] = {0}, unnamed_count = 0;
  const uint32_t *gnu_hash = NULL;
  for (const ElfW(Dyn) *entry = dynamic; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
    if (entry->d_tag == DT_RELACOUNT) unnamed_count = entry->d_un.d_val;
    if (entry->d_tag == DT_GNU_HASH) gnu_hash = relocated(base, entry->d_un.d_ptr);
  }
  const ElfW(Rela) *data = relocated(base, value[DT_RELA]), *calls = relocated(base, value[DT_JMPREL]);
  return (Tables){
      .symbols = relocated(base, value[DT_SYMTAB]),
      .gnu_hash = gnu_hash,
      .hash = relocated(base, value[DT_HASH]),
      .names = relocated(base, value[DT_STRTAB]),
      .relocations = {{data + unnamed_count, data + value[DT_RELASZ] / sizeof *data},
                      {calls, calls + value[DT_PLTRELSZ] / sizeof *calls}},
  };
}

Symbols library_symbols(const Tables *tables) {
  const uint32_t *table = tables->gnu_hash;
  if (!table) return (Symbols){tables->symbols, tables->symbols + (tables->hash ? tables->hash[1] : 0)};
  /* A GNU hash table does not say how many symbols there are, but its last chain ends at the last one. */
  uint32_t bucket_count = table[0], first = table[1], filter_words = table[2], last = 0;
  const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + filter_words);
  for (uint32_t bucket = bucket_count; bucket && !last; bucket--) last = buckets[bucket - 1];
  if (!last) return (Symbols){0};
  while (!(buckets[bucket_count + last - first] & 1)) last++;
  return (Symbols){tables->symbols + first, tables->symbols + last + 1};
}

static const char *symbol_at(Tables tables, uintptr_t offset) {
  Symbols symbols = library_symbols(&tables);
  const ElfW(Sym) *best = NULL;
  for (const ElfW(Sym) *symbol = symbols.first; symbol < symbols.end; symbol++) {
    if (!symbol_is_exported(symbol) || ELF64_ST_TYPE(symbol->st_info) == STT_TLS) continue;
    bool holds_it = offset - symbol->st_value < MAX(symbol->st_size, 1);
    if (holds_it && (!best || symbol->st_value > best->st_value)) best = symbol;
  }
  return best ? tables.names + best->st_name : NULL;
}

CodePlace code_find(const void *address) {
  Library library;
  if (!library_holding(address, &library)) return (CodePlace){0};
  CodePlace place = {.library = *library.dlpi_name ? library.dlpi_name : program_invocation_name,
                     .offset = (uintptr_t)address - library.dlpi_addr};
  const ElfW(Dyn) *dynamic = library_dynamic(&library);
  if (dynamic) place.symbol = symbol_at(library_tables(library.dlpi_addr, dynamic), place.offset);
  return place;
}
