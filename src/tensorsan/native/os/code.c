#include "os/code.h"

#include <errno.h>
#include <link.h>

/* A GNU hash table does not say how many symbols there are: the last chain ends at the last one. */
static size_t count_symbols(const uint32_t *table) {
  uint32_t bucket_count = table[0], first = table[1], last = 0;
  const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + table[2]);
  for (uint32_t i = 0; i < bucket_count; i++) last = MAX(last, buckets[i]);
  if (last < first) return first;
  while (!(buckets[bucket_count + last - first] & 1)) last++;
  return last + 1;
}

static const char *symbol_at(uintptr_t base, const ElfW(Dyn) * entry, uintptr_t offset) {
  const ElfW(Sym) *symbols = NULL, *best = NULL;
  const char *names = NULL;
  size_t count = 0;
  for (; entry->d_tag != DT_NULL; entry++) {
    /* The loader relocates these, unless the section is read-only. */
    const void *table = (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
    if (entry->d_tag == DT_SYMTAB) symbols = table;
    if (entry->d_tag == DT_STRTAB) names = table;
    if (entry->d_tag == DT_HASH) count = ((const uint32_t *)table)[1];
    if (entry->d_tag == DT_GNU_HASH) count = count_symbols(table);
  }
  for (size_t i = 0; symbols && names && i < count; i++) {
    const ElfW(Sym) *symbol = &symbols[i];
    bool is_defined = symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS;
    bool is_named = ELF64_ST_BIND(symbol->st_info) != STB_LOCAL && ELF64_ST_TYPE(symbol->st_info) != STT_TLS;
    if (is_defined && is_named && offset - symbol->st_value < MAX(symbol->st_size, 1) &&
        (!best || symbol->st_value > best->st_value))
      best = symbol;
  }
  return best ? names + best->st_name : NULL;
}

/* `offset` is the address until its library is found. */
static int search(struct dl_phdr_info *library, size_t size, void *wanted) {
  (void)size;
  CodePlace *place = wanted;
  uintptr_t base = library->dlpi_addr, offset = place->offset - base;
  const ElfW(Dyn) *dynamic = NULL;
  bool has_it = false;
  for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
    has_it |= part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz;
    if (part->p_type == PT_DYNAMIC) dynamic = (const ElfW(Dyn) *)(base + part->p_vaddr);
  }
  if (!has_it) return 0;
  place->library = *library->dlpi_name ? library->dlpi_name : program_invocation_name;
  place->symbol = dynamic ? symbol_at(base, dynamic, offset) : NULL;
  place->offset = offset;
  return 1;
}

CodePlace code_find(const void *address) {
  CodePlace place = {.offset = (uintptr_t)address};
  dl_iterate_phdr(search, &place);
  return place;
}
