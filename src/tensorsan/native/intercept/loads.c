#include <Python.h>

#include "intercept/loads.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/process.h"
#include "call/device.h"
#include "context/callback.h"
#include "intercept/frees.h"
#include "log/events.h"
#include "log/verdict.h"
#include "os/libraries.h"
#include "os/patch.h"
#include "os/signals.h"

#define PROBES 8
#define LIBRARIES_PER_EVENT 64

typedef struct {
  char *name, *path;
  const void *dynamic;
  /* A few of its own symbols. It is in the global scope if a search of that scope finds one of them. */
  struct {
    char *name;
    uintptr_t address;
  } probes[PROBES];
  bool global, recorded;
} Loaded;

static Loaded *loaded;
static size_t loaded_count;
static unsigned long long additions_seen;
static uint64_t serial;
static pid_t recorded_by;
static bool unjudged;

static void choose_probes(Loaded *library, uintptr_t base) {
  Tables tables = library_tables(base, library->dynamic);
  Symbols symbols = library_symbols(&tables);
  int found = 0;
  for (const ElfW(Sym) *symbol = symbols.first; symbol < symbols.end && found < PROBES; symbol++) {
    int type = ELF64_ST_TYPE(symbol->st_info);
    bool is_plain = (type == STT_FUNC || type == STT_OBJECT) && ELF64_ST_BIND(symbol->st_info) != STB_GNU_UNIQUE;
    if (!is_plain || !symbol_is_exported(symbol)) continue;
    library->probes[found].name = strdup(tables.names + symbol->st_name);
    library->probes[found++].address = base + symbol->st_value;
  }
}

static int add_library(Library *info, size_t size UNUSED, void *additions) {
  *(unsigned long long *)additions = info->dlpi_adds;
  if (info->dlpi_adds == additions_seen) return 1;
  const ElfW(Dyn) *dynamic = library_dynamic(info);
  if (!dynamic || dynamic == _DYNAMIC || !strchr(info->dlpi_name, '/')) return 0; /* Ours, the program, the vDSO. */
  for (size_t i = 0; i < loaded_count; i++)
    if (loaded[i].dynamic == dynamic && !strcmp(loaded[i].name, info->dlpi_name)) return 0;
  Loaded *grown = realloc(loaded, (loaded_count + 1) * sizeof *loaded);
  if (!grown) return 1;
  loaded = grown;
  Loaded *library = &loaded[loaded_count];
  *library = (Loaded){.name = strdup(info->dlpi_name), .path = realpath(info->dlpi_name, NULL), .dynamic = dynamic};
  if (library->name) {
    loaded_count++;
    choose_probes(library, info->dlpi_addr);
  }
  return 0;
}

static bool is_global(const Loaded *library) {
  /* RTLD_DEFAULT searches the same scope, but would keep what it finds from ever being unloaded. */
  static void *program;
  if (!program) program = dlopen(NULL, RTLD_LAZY);
  for (int i = 0; i < PROBES && library->probes[i].name; i++) {
    void *found = dlsym(program, library->probes[i].name);
    if (!found) {
      dlerror();
      return false;
    }
    if ((uintptr_t)found == library->probes[i].address) return true;
  }
  return false;
}

/* Writes the libraries that the log does not yet have as they are. Returns whether it wrote an event. */
static bool write_libraries(Occasion when, size_t end) {
  LoadedLibraryRecord batch[LIBRARIES_PER_EVENT];
  int count = 0;
  bool wrote = false;
  for (size_t at = 0; at < end; at++) {
    Loaded *library = &loaded[at];
    if (!library->recorded)
      batch[count++] =
          (LoadedLibraryRecord){.path = library->path ? library->path : library->name, .global = library->global};
    library->recorded = true;
    if (!count || (count < LIBRARIES_PER_EVENT && at + 1 < end)) continue;
    wrote |= LOG_EVENT(LibrariesEvent, ++serial, .when = when, .libraries = {batch, count});
    count = 0;
  }
  return wrote;
}

/* RTLD_GLOBAL also promotes libraries that were loaded before, so `promotes` looks at those again. */
static void record_libraries(Occasion when, bool promotes) {
  unsigned long long additions = 0;
  size_t known = loaded_count;
  dl_iterate_phdr(add_library, &additions);
  additions_seen = additions;
  if (known == loaded_count && !promotes) return;
  if (recorded_by != getpid()) { /* A forked child's part of the log must stand alone. */
    for (size_t i = 0; i < known; i++) loaded[i].recorded = false;
    write_libraries(OCCASION_FORK, known);
    recorded_by = getpid();
  }
  for (size_t i = promotes ? 0 : known; i < loaded_count; i++)
    if (!loaded[i].global && is_global(&loaded[i])) {
      loaded[i].global = true;
      loaded[i].recorded = false;
    }
  unjudged |= write_libraries(when, loaded_count);
}

void loads_notice(Occasion when) {
  if (is_sandboxed) return;
  int saved_errno = errno;
  record_libraries(when, false);
  /* Under `enable()` the process judges its own log: once for a run of imports, and not for each library. */
  if (unjudged && when == OCCASION_CALL && thread_current()) {
    unjudged = false;
    thread_current()->last_event_was_new = true;
    verdict_warning();
  }
  errno = saved_errno;
}

static void write_end(const char *path, bool failed) {
  PyObject *type, *value, *traceback, *message = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  if (failed) {
    PyErr_NormalizeException(&type, &value, &traceback);
    message = callback("describe_load_error", "(O)", value);
  }
  LOG_EVENT(LoadEndedEvent, ++serial, .path = path, .error = message ? PyBytes_AS_STRING(message) : NULL);
  Py_XDECREF(message);
  PyErr_Restore(type, value, traceback);
}

static PyObject *call_load(PyObject *function, PyObject *args, PyObject *kwargs) {
  const char *path;
  int flags;
  PyObject *described = is_sandboxed ? NULL : callback("describe_load", "(O)", args);
  if (!described || described == Py_None || !PyArg_ParseTuple(described, "yi", &path, &flags)) {
    Py_XDECREF(described);
    PyErr_Clear();
    return PyObject_Call(function, args, kwargs);
  }
  record_libraries(OCCASION_BEFORE_LOAD, false);
  frees_note_load(path);
  /* The record comes first, because the process may not survive the library's initializers. */
  bool is_new = LOG_EVENT(LoadEvent, mix_text((uint64_t)flags, path), .path = path, .flags = flags);
  PyObject *result = PyObject_Call(function, args, kwargs);
  int saved_errno = errno;
  if (result && patch_refresh()) signals_reclaim(); /* Its first call may install a fault handler. */
  record_libraries(OCCASION_LOAD, is_new && flags & RTLD_GLOBAL);
  if (is_new) write_end(path, !result);
  errno = saved_errno;
  Py_DECREF(described);
  return result;
}

PyObject *loads_around(PyObject *function) {
  static PyMethodDef definition = {"load", (PyCFunction)(void (*)(void))call_load, METH_VARARGS | METH_KEYWORDS, NULL};
  return PyCFunction_New(&definition, function);
}

PyObject *loads_gpus(void) {
  enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
  int (*get_device)(int *, int) = patch_symbol("libcuda.so.1", "cuDeviceGet");
  int (*get_attribute)(int *, int, int) = patch_symbol("libcuda.so.1", "cuDeviceGetAttribute");
  PyObject *gpus = PyList_New(0);
  int count = device_count_if_started(), device, major, minor;
  if (!gpus || !get_device || !get_attribute) return gpus;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    if (get_device(&device, ordinal) || get_attribute(&major, CAPABILITY_MAJOR, device) ||
        get_attribute(&minor, CAPABILITY_MINOR, device))
      continue;
    PyObject *architecture = PyLong_FromLong(10 * major + minor);
    if (!architecture || PyList_Append(gpus, architecture)) PyErr_Clear();
    Py_XDECREF(architecture);
  }
  return gpus;
}
