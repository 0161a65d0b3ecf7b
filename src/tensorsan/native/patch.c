#include "patch.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "pages.h"

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#error "tensorsan's core needs x86-64 or aarch64"
#endif

typedef struct {
  char *path;
  uintptr_t base;
  const ElfW(Dyn) * dynamic;
  size_t imports_done;
} Library;

static Import *imports[320];
static size_t import_count;
static Library *libraries;
static size_t library_count;
static unsigned long long loads_seen;

typedef struct {
  uintptr_t address;
  int protection; /* -1 outside every library. */
} Lookup;

static int find_protection(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
  Lookup *lookup = context;
  bool sealed = false;
  for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
    uintptr_t start = info->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
    if (lookup->address < start || lookup->address >= end) continue;
    /* The loader seals whole pages only. */
    if (segment->p_type == PT_GNU_RELRO) sealed = lookup->address < (end & ~(page_size - 1));
    if (segment->p_type == PT_LOAD)
      lookup->protection =
          PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
  }
  if (sealed) lookup->protection &= ~PROT_WRITE;
  return lookup->protection != -1;
}

bool patch_word(void **word, void *value) {
  Lookup lookup = {(uintptr_t)word, -1};
  dl_iterate_phdr(find_protection, &lookup);
  bool sealed = !(lookup.protection & PROT_WRITE);
  if (sealed && mprotect(page_start(word), page_size, lookup.protection | PROT_WRITE)) return false;
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
  if (sealed) mprotect(page_start(word), page_size, lookup.protection);
  return true;
}

static bool matches(const char *pattern, const char *name) {
  while (*pattern && *pattern == *name) pattern++, name++;
  return *pattern == '*' || *pattern == *name;
}

typedef struct {
  void *handle;
  const ElfW(Sym) * symbols;
  const char *names;
  Import *wanted[COUNT(imports)];
  size_t wanted_count;
} Job;

/* The slot itself may still point at the lazy resolver. A library that could be bound to another definition, such as an
 * allocator of its own, is left alone. */
static bool is_bound_to_original(Import *import, void *handle, const char *name) {
  void *global = dlsym(RTLD_DEFAULT, name), *local = dlsym(handle, name);
  if (!*import->original) *import->original = global ? global : local;
  return *import->original && (!global || global == *import->original) && (!local || local == *import->original);
}

static void patch_table(const Library *library, const Job *job, const ElfW(Rela) * first, const ElfW(Rela) * end) {
  for (const ElfW(Rela) *relocation = first; relocation < end; relocation++) {
    if (!IS_IMPORT(ELF64_R_TYPE(relocation->r_info))) continue;
    const char *name = job->names + job->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
    for (size_t i = 0; i < job->wanted_count; i++) {
      Import *import = job->wanted[i];
      if (!matches(import->symbol, name) || (import->original && !is_bound_to_original(import, job->handle, name)))
        continue;
      import->patched += patch_word((void **)(library->base + relocation->r_offset), import->replacement);
    }
  }
}

static void patch_library(Library *library) {
  Job job = {0};
  for (; library->imports_done < import_count; library->imports_done++) {
    Import *import = imports[library->imports_done];
    if (!import->wanted || import->wanted(library->path)) job.wanted[job.wanted_count++] = import;
  }
  /* Opening it again waits for a thread that is still loading it, and keeps it from being unloaded. */
  if (!job.wanted_count || !(job.handle = dlopen(*library->path ? library->path : NULL, RTLD_LAZY | RTLD_NOLOAD)))
    return;
  struct link_map *map;
  if (!dlinfo(job.handle, RTLD_DI_LINKMAP, &map) && map->l_ld == library->dynamic) {
    uintptr_t value[DT_NUM] = {0}, relative = 0;
    for (const ElfW(Dyn) *entry = library->dynamic; entry->d_tag; entry++) {
      if (entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
      if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
    uintptr_t shift =
        value[DT_STRTAB] < library->base ? library->base : 0; /* glibc has added the base; musl has not. */
    job.symbols = (const ElfW(Sym) *)(value[DT_SYMTAB] + shift);
    job.names = (const char *)(value[DT_STRTAB] + shift);
    const ElfW(Rela) *data = (const ElfW(Rela) *)(value[DT_RELA] + shift),
                     *calls = (const ElfW(Rela) *)(value[DT_JMPREL] + shift);
    if (value[DT_RELA]) patch_table(library, &job, data + relative, data + value[DT_RELASZ] / sizeof *data);
    if (value[DT_JMPREL]) patch_table(library, &job, calls, calls + value[DT_PLTRELSZ] / sizeof *calls);
  }
  dlclose(job.handle);
}

static int note_library(struct dl_phdr_info *info, size_t size, void *context) {
  (void)size;
  unsigned long long *loads = context;
  if ((*loads = info->dlpi_adds) == loads_seen) return 1;
  const ElfW(Dyn) *dynamic = NULL;
  for (int i = 0; i < info->dlpi_phnum; i++)
    if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
      dynamic = (const ElfW(Dyn) *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
  if (!dynamic || dynamic == _DYNAMIC) return 0;
  for (size_t i = 0; i < library_count; i++)
    if (libraries[i].dynamic == dynamic && !strcmp(libraries[i].path, info->dlpi_name)) return 0;
  Library *grown = realloc(libraries, (library_count + 1) * sizeof *libraries);
  if (!grown) return 1;
  libraries = grown;
  char *path = strdup(info->dlpi_name);
  if (path) libraries[library_count++] = (Library){path, info->dlpi_addr, dynamic, 0};
  return 0;
}

bool patch_refresh(void) {
  size_t known = library_count;
  unsigned long long loads = 0;
  dl_iterate_phdr(note_library, &loads);
  loads_seen = loads;
  for (size_t i = known; i < library_count; i++) patch_library(&libraries[i]);
  if (library_count > known) dlerror(); /* Leave no error of ours for the program to find. */
  return library_count > known;
}

void patch_imports(Import *added, size_t count) {
  for (size_t i = 0; i < count && import_count < COUNT(imports); i++) imports[import_count++] = &added[i];
  patch_refresh();
  for (size_t i = 0; i < library_count; i++) patch_library(&libraries[i]);
  dlerror();
}

void *patch_symbol(const char *library, const char *symbol) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void *address = handle ? dlsym(handle, symbol) : NULL;
  if (handle) dlclose(handle);
  dlerror();
  return address;
}
