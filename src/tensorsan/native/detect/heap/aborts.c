#include "detect/heap/aborts.h"

#include <errno.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#include "base/process.h"
#include "detect/heap/padding.h"
#include "log/events.h"
#include "log/records.h"
#include "log/verdict.h"
#include "os/patch.h"
#include "os/signals.h"
#include "os/stack.h"

#define NATIVE_FRAMES 24
#define OWN_FRAMES 2 /* The handler, and the way back from it. */

/* glibc's `struct abort_msg_s`, in which it leaves its last words for a debugger. */
typedef struct {
  unsigned size;
  char text[];
} LastWords;

static const LastWords *const *last_words;
static struct sigaction programs;

/* The checks in malloc/malloc.c that fail when a block's size field has been overwritten. The others may also mean a
 * second free, a free of something that is no block, or a write after a free. */
static bool tells_of_heap(const char *text) {
  static const char *const signs[] = {
      "invalid next size",  "corrupted size vs. prev_size", "corrupted top size",
      "invalid chunk size", "invalid size (unsorted)",      "mismatching next->prev_size",
      "memory corruption",  "failure in sysmalloc",         "(sysmalloc): assertion"};
  static const char *const speakers[] = {"free(",      "malloc(",          "realloc(", "malloc_consolidate(",
                                         "corrupted ", "Fatal glibc error"};
  bool is_mallocs = false; /* A failed `assert` leaves its text in the same place, and may say anything. */
  for (size_t i = 0; i < COUNT(speakers); i++) is_mallocs |= starts_with(text, speakers[i]);
  for (size_t i = 0; is_mallocs && i < COUNT(signs); i++)
    if (strstr(text, signs[i])) return true;
  return false;
}

static __attribute__((noinline)) bool record(Thread *thread, const char *text) {
  GlibcAbortEvent event = {.worker = thread != thread_if_known(), .text = text};
  if (starts_with(text, "*** stack smashing detected"))
    event.check = GLIBC_STACK;
  else if (starts_with(text, "*** buffer overflow detected"))
    event.check = GLIBC_BUFFER;
  else if (tells_of_heap(text))
    event.check = GLIBC_HEAP;
  else
    return false;
  if (!event_begin(thread, &GlibcAbortEvent_schema, &event, 0)) return true;
  Place earlier = padding_call_before(event.stack.count ? *event.stack.items : NULL);
  event.earlier = earlier.site;
  record_write_fields(&GlibcAbortEvent_schema, &event);

  /* Unwinding a damaged stack may fault, and then the record ends with what it has so far. */
  void *frames[OWN_FRAMES + 1 + NATIVE_FRAMES];
  int count = event.check == GLIBC_HEAP ? 0 : stack_trim(frames, backtrace(frames, COUNT(frames)));
  for (int i = 0; i < count; i++) frames[i] = (char *)frames[i] - 1;
  int first = MIN(count, OWN_FRAMES + 1);
  event_end(&EvidenceEvent_schema, &(EvidenceEvent){.native = {(const void **)frames + first, count - first}});
  return true;
}

static void on_abort(int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  if (verdict_is_stopping()) verdict_stop(NULL);
  /* A crash reporter aborts too, after a fault that is not ours to explain. */
  if (info->si_code == SI_TKILL && info->si_pid == getpid() && !is_asleep && !signals_unfinished()) {
    Thread *thread = frame_current() || !padding_caller() ? thread_current() : padding_caller();
    const LastWords *words = last_words ? *last_words : NULL;
    if (padding_explain_crash(thread, NULL, 0) || (words && record(thread, words->text))) verdict_stop(thread);
  }
  if (programs.sa_handler == SIG_DFL)
    signals_default(number);
  else if (programs.sa_flags & SA_SIGINFO)
    programs.sa_sigaction(number, info, context);
  else
    programs.sa_handler(number);
  errno = saved_errno;
}

void aborts_install(void) {
  last_words = patch_symbol("libc.so.6", "__abort_msg");
  if (sigaction(SIGABRT, NULL, &programs) || programs.sa_handler == SIG_IGN) return;
  struct sigaction own = programs;
  own.sa_sigaction = on_abort;
  own.sa_flags |= SA_SIGINFO;
  sigaction(SIGABRT, &own, NULL);
}
