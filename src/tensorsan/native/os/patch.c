#include "os/patch.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/pages.h"
#include "base/process.h"
#include "os/libraries.h"

#if defined(__x86_64__)
#define IS_CALL(type) ((type) == R_X86_64_JUMP_SLOT)
#define IS_IMPORT(type) (IS_CALL(type) || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_CALL(type) ((type) == R_AARCH64_JUMP_SLOT)
#define IS_IMPORT(type) (IS_CALL(type) || (type) == R_AARCH64_GLOB_DAT)
#else
#error "tensorsan's core needs x86-64 or aarch64"
#endif

typedef struct {
  char *path;
  const ElfW(Dyn) * dynamic;
  uint64_t layout; /* Tells it from another file that is loaded under the same name, in the same place. */
  size_t imports_done;
  /* One word that we changed. If it has changed back, the library was unloaded and loaded again. */
  void **patched_word, *patched_value;
  bool is_loaded, is_visited;
} Known;

static Import **imports;
static size_t import_count;
static Known *libraries;
static size_t library_count;
static unsigned long long loads_seen, unloads_seen;
static bool has_new_libraries;

static Visitor visit;
static const Import *visitors_imports, *visitors_end;

/* Its owner may wait for the loader's lock, under which `patch_follow` and `patch_refresh` may be called. So those two
 * only try it, and only `patch_imports` waits. */
static Lock patch_lock;
static bool try_lock(void) { return !atomic_exchange_explicit(&patch_lock, true, memory_order_acquire); }

AFTER_FORK { unlock(&patch_lock); }

/* Whatever lies outside every library is taken to be writable. */
static int protection_of(const void *address) {
  Library library;
  if (!library_holding(address, &library)) return PROT_READ | PROT_WRITE;
  ElfW(Word) flags = library_segment(&library, PT_LOAD, address)->p_flags;
  /* After relocating this segment, the loader makes it read-only, except for a last page that it does not fill. */
  const ElfW(Phdr) *relro = library_segment(&library, PT_GNU_RELRO, address);
  if (relro && (char *)address < page_start((char *)library.dlpi_addr + relro->p_vaddr + relro->p_memsz))
    flags &= ~PF_W;
  return PROT_READ | (flags & PF_W ? PROT_WRITE : 0) | (flags & PF_X ? PROT_EXEC : 0);
}

bool patch_word(void **word, void *value) {
  int protection = protection_of(word);
  bool is_read_only = !(protection & PROT_WRITE);
  if (is_read_only && mprotect(page_start(word), page_size, protection | PROT_WRITE)) return false;
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
  if (is_read_only) mprotect(page_start(word), page_size, protection);
  return true;
}

void patch_word_unless_busy(void **word, void *value) {
  if (!try_lock()) return;
  patch_word(word, value);
  unlock(&patch_lock);
}

static bool matches(const char *pattern, const char *name) {
  while (*pattern && *pattern == *name) {
    pattern++;
    name++;
  }
  return *pattern == '*' || *pattern == *name;
}

static struct link_map *map_holding(const void *address, const ElfW(Sym) * *symbol) {
  Dl_info info;
  struct link_map *library = NULL;
  if (symbol && !dladdr1(address, &info, (void **)symbol, RTLD_DL_SYMENT)) return NULL;
  return dladdr1(address, &info, (void **)&library, RTLD_DL_LINKMAP) ? library : NULL;
}

const char *patch_library_of(const void *address) {
  struct link_map *library = map_holding(address, NULL);
  return library ? library->l_name : NULL;
}

void *patch_definition(void *address, const char *name) {
  Library program;
  /* Only the program has such stubs, and dladdr is slow in a large library. */
  if (!library_holding(address, &program) || *program.dlpi_name) return address;
  const ElfW(Sym) *symbol = NULL;
  struct link_map *library = map_holding(address, &symbol);
  if (!library || !symbol || symbol->st_shndx != SHN_UNDEF) return address;
  /* What the program imports comes from the libraries that it started with, which are listed in search order. */
  while ((library = library->l_next)) {
    void *found = *library->l_name ? patch_symbol(library->l_name, name) : NULL;
    if (found && map_holding(found, NULL) == library) return found;
  }
  return NULL;
}

/* Steps to the next import, and returns its word, or NULL after the last. */
static void **next_import(const struct link_map *map, Tables *rest, const char **name) {
  for (size_t i = 0; i < COUNT(rest->relocations); i++) {
    while (rest->relocations[i].first < rest->relocations[i].end) {
      const ElfW(Rela) *relocation = rest->relocations[i].first++;
      if (!IS_IMPORT(ELF64_R_TYPE(relocation->r_info))) continue;
      *name = rest->names + rest->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
      return (void **)(map->l_addr + relocation->r_offset);
    }
  }
  return NULL;
}

/* Until its first call, an import that is bound lazily points into its own library. */
static bool is_unbound(const struct link_map *map, void *bound) { return map_holding(bound, NULL) == map; }

void *patch_binding(const char *library, const char *symbol) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD), *bound = NULL;
  struct link_map *map;
  if (handle && !dlinfo(handle, RTLD_DI_LINKMAP, &map)) {
    Tables rest = library_tables(map->l_addr, map->l_ld);
    const char *name;
    for (void **word; !bound && (word = next_import(map, &rest, &name));)
      if (!strcmp(name, symbol) && !is_unbound(map, *word)) bound = *word;
  }
  if (handle) dlclose(handle);
  dlerror();
  return bound;
}

bool patch_takes_address(const char *library, const char *symbol) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *map;
  bool takes = !handle || dlinfo(handle, RTLD_DI_LINKMAP, &map);
  Tables tables = takes ? (Tables){0} : library_tables(map->l_addr, map->l_ld);
  for (size_t i = 0; i < COUNT(tables.relocations); i++)
    for (const ElfW(Rela) *each = tables.relocations[i].first; !takes && each < tables.relocations[i].end; each++)
      takes = !IS_CALL(ELF64_R_TYPE(each->r_info)) &&
              !strcmp(tables.names + tables.symbols[ELF64_R_SYM(each->r_info)].st_name, symbol);
  if (handle) dlclose(handle);
  dlerror();
  return takes;
}

typedef struct {
  void *handle;
  struct link_map *map;
  Import **wanted;
  size_t wanted_count;
  const char *undecided;
} Job;

/* A library that could be bound to another definition, such as an allocator of its own, is left alone. */
static bool is_bound_to_original(Import *import, Job *job, const char *name, void *bound) {
  void *global = patch_definition(dlsym(RTLD_DEFAULT, name), name);
  void *local = patch_definition(dlsym(job->handle, name), name);
  if (!*import->original) *import->original = global ? global : local;
  void *original = patch_definition(*import->original, name);
  if (!original) return false;
  /* The word itself may still point at the lazy resolver. */
  if (patch_definition(bound, name) == original || ((!global || global == original) && (!local || local == original)))
    return true;
  bool is_visitors = import >= visitors_imports && import < visitors_end;
  if (is_visitors && (global == original || local == original) && is_unbound(job->map, bound)) job->undecided = name;
  return false;
}

static void patch_words(Known *library, Job *job) {
  Tables rest = library_tables(job->map->l_addr, job->map->l_ld);
  const char *name;
  for (void **word; (word = next_import(job->map, &rest, &name));) {
    for (size_t i = 0; i < job->wanted_count; i++) {
      Import *import = job->wanted[i];
      if (!matches(import->symbol, name) || (import->original && !is_bound_to_original(import, job, name, *word)))
        continue;
      if (!patch_word(word, import->replacement)) continue;
      import->patched++;
      library->patched_word = word;
      library->patched_value = import->replacement;
    }
  }
}

static void patch_library(Known *library) {
  if (library->imports_done == import_count) return;
  Import *wanted[import_count];
  Job job = {.wanted = wanted};
  for (; library->imports_done < import_count; library->imports_done++) {
    Import *import = imports[library->imports_done];
    if (!import->wanted || import->wanted(library->path)) job.wanted[job.wanted_count++] = import;
  }
  bool visits = visit && !library->is_visited;
  if (!job.wanted_count && !visits) return;
  /* Opening it again waits for a thread that is still loading it, and keeps it from being unloaded. */
  job.handle = dlopen(*library->path ? library->path : NULL, RTLD_LAZY | RTLD_NOLOAD);
  if (!job.handle) return;
  if (!dlinfo(job.handle, RTLD_DI_LINKMAP, &job.map) && job.map->l_ld == library->dynamic) {
    if (job.wanted_count) patch_words(library, &job);
    if (visits) {
      library->is_visited = true;
      visit(library->path, job.undecided);
    }
  }
  dlclose(job.handle);
}

typedef struct {
  bool has_begun, has_unloads, has_new;
} Survey;

static int note_library(Library *info, size_t size UNUSED, void *context) {
  Survey *survey = context;
  if (!survey->has_begun) {
    if (info->dlpi_adds == loads_seen && info->dlpi_subs == unloads_seen) return 1;
    *survey = (Survey){.has_begun = true, .has_unloads = info->dlpi_subs != unloads_seen};
    loads_seen = info->dlpi_adds;
    unloads_seen = info->dlpi_subs;
    for (size_t i = 0; i < library_count; i++) libraries[i].is_loaded = false;
  }
  const ElfW(Dyn) *dynamic = library_dynamic(info);
  if (!dynamic || dynamic == _DYNAMIC) return 0;
  uint64_t layout = info->dlpi_addr;
  for (int i = 0; i < info->dlpi_phnum; i++)
    layout = mix(mix(layout, info->dlpi_phdr[i].p_vaddr), info->dlpi_phdr[i].p_memsz);
  for (Known *known = libraries; known < libraries + library_count; known++) {
    if (known->layout != layout || strcmp(known->path, info->dlpi_name)) continue;
    known->is_loaded = !(survey->has_unloads && known->patched_word && *known->patched_word != known->patched_value);
    if (known->is_loaded) return 0;
  }
  Known *grown = realloc(libraries, (library_count + 1) * sizeof *libraries);
  if (grown) libraries = grown;
  char *path = grown ? strdup(info->dlpi_name) : NULL;
  if (path) libraries[library_count++] = (Known){path, dynamic, layout, .is_loaded = true};
  survey->has_new = true;
  return 0;
}

static void patch_libraries(void) {
  for (size_t i = 0; i < library_count; i++) patch_library(&libraries[i]);
  dlerror(); /* Leave no error of ours for the program to find. */
}

static void refresh(void) {
  Survey survey = {0};
  dl_iterate_phdr(note_library, &survey);
  if (!survey.has_begun) return;
  size_t kept = 0;
  for (size_t i = 0; i < library_count; i++) {
    if (libraries[i].is_loaded)
      libraries[kept++] = libraries[i];
    else
      free(libraries[i].path);
  }
  library_count = kept;
  if (survey.has_new) {
    has_new_libraries = true;
    patch_libraries();
  }
}

bool patch_refresh(void) {
  if (!try_lock()) return false;
  refresh();
  bool any = has_new_libraries;
  has_new_libraries = false;
  unlock(&patch_lock);
  return any;
}

static int has_unloads(Library *info, size_t size UNUSED, void *context UNUSED) {
  return info->dlpi_subs != unloads_seen ? 1 : -1;
}

/* An old handle may be used by a library's constructor, while other new libraries are still waiting for theirs. */
void patch_follow(void *handle) {
  struct link_map *map;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) || !try_lock()) return;
  int saved_errno = errno;
  size_t known = 0;
  while (known < library_count && libraries[known].dynamic != map->l_ld) known++;
  if (known == library_count || dl_iterate_phdr(has_unloads, NULL) > 0) refresh();
  errno = saved_errno;
  unlock(&patch_lock);
}

void patch_imports_and_visit(Import *added, size_t count, Visitor visitor) {
  lock(&patch_lock);
  Import **grown = count ? realloc(imports, (import_count + count) * sizeof *imports) : NULL;
  if (grown) imports = grown;
  for (size_t i = 0; grown && i < count; i++) imports[import_count++] = &added[i];
  if (visitor) {
    visit = visitor;
    visitors_imports = added;
    visitors_end = added + count;
  }
  refresh();
  patch_libraries();
  has_new_libraries = false;
  unlock(&patch_lock);
}

void patch_imports(Import *added, size_t count) { patch_imports_and_visit(added, count, NULL); }

void *patch_symbol(const char *library, const char *symbol) {
  void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void *address = handle ? dlsym(handle, symbol) : NULL;
  if (handle) dlclose(handle);
  dlerror();
  return address;
}
