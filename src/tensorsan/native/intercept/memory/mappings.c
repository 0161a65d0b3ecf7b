#include <Python.h>

#include "intercept/memory/mappings.h"

#include <sys/mman.h>

#include "base/pages.h"
#include "base/process.h"
#include "detect/borrowed.h"
#include "memory/unmapped.h"
#include "os/patch.h"

/* The start of mmap_object, from Modules/mmapmodule.c. Its buffer cannot be asked for while it is being destroyed. */
typedef struct {
  PyObject_HEAD char *data;
  Py_ssize_t size;
} Mapping;

static destructor destroy_mapping;

static Span pages_of(const char *start, size_t bytes) {
  if (!start || start == MAP_FAILED) return (Span){0};
  return (Span){page_start(start), page_start(start + bytes + page_size - 1)};
}

static Span pages_of_mapping(PyObject *object) {
  return pages_of(((Mapping *)object)->data, (size_t)((Mapping *)object)->size);
}

static void note(Span span, Unmapper by) {
  if (!span_bytes(span) || is_asleep) return;
  int saved_errno = errno;
  const Site *borrowed = borrowed_forget(span);
  UnmappingRecord how = {.is_set = true, .by = by, .site = site_current(), .borrowed = borrowed};
  /* Native code may map something else at the same place, which would then be ours to unmap. */
  unmapped_note(span, how, borrowed && by != UNMAPPER_NATIVE);
  errno = saved_errno;
}

static bool is_in(Frame frame, const char *file, const char *function) {
  const Site *site = frame ? site_at(frame) : NULL;
  return site && !strcmp(site->function, function) && strstr(site->file, file);
}

static Unmapper unmapper_of(const char *method) {
  static const char segments[] = "/multiprocessing/shared_memory.py";
  Frame frame = frame_current();
  if (is_in(frame, segments, "close"))
    return is_in(frame_caller(frame), segments, "__del__") ? UNMAPPER_SEGMENT_DROPPED : UNMAPPER_SEGMENT_CLOSED;
  return !strcmp(method, "close") ? UNMAPPER_CLOSED : !strcmp(method, "resize") ? UNMAPPER_RESIZED : UNMAPPER_WITH;
}

PyObject *hook_unmap(Invocation *invocation) {
  Span gone = pages_of_mapping(invocation->self);
  PyObject *result = invoke(invocation);
  if (!result) return NULL;
  Span left = pages_of_mapping(invocation->self);
  if (left.start == gone.start) gone.start = left.end;
  note(gone, unmapper_of(invocation_name(invocation)));
  return result;
}

static void destroy_and_note(PyObject *object) {
  Span gone = pages_of_mapping(object);
  destroy_mapping(object);
  note(gone, UNMAPPER_DROPPED);
}

bool mappings_watch_python(PyObject *sample) {
  PyTypeObject *type = Py_TYPE(sample);
  Py_buffer buffer;
  if (type->tp_basicsize < (Py_ssize_t)sizeof(Mapping) || PyObject_GetBuffer(sample, &buffer, PyBUF_SIMPLE)) {
    PyErr_Clear();
    return false;
  }
  bool is_known = ((Mapping *)sample)->data == buffer.buf && ((Mapping *)sample)->size == buffer.len;
  PyBuffer_Release(&buffer);
  if (!is_known || type->tp_dealloc == destroy_and_note) return is_known;
  destroy_mapping = type->tp_dealloc;
  return patch_word((void **)&type->tp_dealloc, destroy_and_note);
}

static int (*system_munmap)(void *, size_t);

static int munmap_and_note(void *start, size_t bytes) {
  int status = system_munmap(start, bytes);
  if (!status) note(pages_of(start, bytes), UNMAPPER_NATIVE);
  return status;
}

void mappings_watch_native(bool (*wanted)(const char *library)) {
  static Import import = {"munmap", munmap_and_note, (void **)&system_munmap, NULL, 0};
  if (import.wanted) return;
  import.wanted = wanted;
  patch_imports(&import, 1);
}
