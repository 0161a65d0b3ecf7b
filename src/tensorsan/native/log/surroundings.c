#include <Python.h>

#include "log/surroundings.h"

#include <unistd.h>

#include "context/callback.h"
#include "log/events.h"
#include "log/logfile.h"

#define LONGEST_RECORD (256 * KIB)

/* Empty if there is none. */
static PyObject *read_record(off_t offset) {
  char *text = offset < 0 ? NULL : PyMem_RawMalloc(LONGEST_RECORD);
  ssize_t length = text ? pread(logfile_descriptor(), text, LONGEST_RECORD, offset) : 0;
  const char *end = length > 0 ? memchr(text, '\n', (size_t)length) : NULL;
  PyObject *record = PyBytes_FromStringAndSize(text, end ? end - text : 0);
  PyMem_RawFree(text);
  return record;
}

void surroundings_describe(const Thread *thread) {
  for (Undescribed event; events_take_undescribed(thread, &event);)
    Py_XDECREF(callback("describe_surroundings", "KNK", (unsigned long long)event.number, read_record(event.offset),
                        (unsigned long long)(uintptr_t)event.storage));
}
