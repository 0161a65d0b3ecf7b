#include <Python.h>

#include "log/verdict.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/process.h"
#include "context/callback.h"
#include "log/events.h"
#include "log/logfile.h"
#include "log/surroundings.h"
#include "memory/arena.h"

#define FLUSH_SECONDS 3
#define DESCRIBE_SECONDS 10
#define STACK_BYTES (8 * MIB)
#define MAX_VARIABLES 1024 /* They go on a signal handler's stack. */
#define DESCRIPTORS_FREED 32

typedef struct {
  char *page;
  Block *block; /* NULL outside every slot. */
  bool is_write;
} OpenPage;

void (*verdict_before_exit)(void);

static _Atomic pid_t stopping_thread;
static atomic_bool is_scheduled; /* Python's main thread is about to settle. */
static atomic_bool has_verdicts; /* Until then, a thread is pending only to have a cause described. */
static char **reporter;
static ReporterMode reporter_mode;
static pid_t to_be_replaced;
static int last_streams[3];
static Lock open_lock;
static OpenPage open_pages[16384];
static size_t open_count;

static void report_unread_findings(void);

void verdict_set_reporter(char **command, ReporterMode mode) {
  static bool reports_at_exit;
  if (!reports_at_exit) reports_at_exit = !atexit(report_unread_findings);
  reporter = command && *command ? command : NULL;
  reporter_mode = mode;
  to_be_replaced = mode == REPORTER_EXEC ? getpid() : 0;
  for (int i = 0; to_be_replaced && i < 3; i++) last_streams[i] = fcntl(i, F_DUPFD_CLOEXEC, 0);
}

bool verdict_is_stopping(void) { return stopping_thread; }

AFTER_FORK {
  unlock(&open_lock);
  stopping_thread = 0;
  is_scheduled = false;
}

/* The command gets the log as its standard input, and `occasion` as its last argument. It is not watched itself. */
static bool run_reporter(char *occasion) {
  size_t word_count = 0, variable_count = 0, kept = 0;
  while (reporter[word_count]) word_count++;
  while (environ && environ[variable_count]) variable_count++;
  char *words[word_count + 2], *variables[MIN(variable_count, MAX_VARIABLES) + 1];
  memcpy(words, reporter, word_count * sizeof *words);
  words[word_count] = occasion;
  words[word_count + 1] = NULL;
  for (size_t i = 0; i < variable_count && kept < MAX_VARIABLES; i++)
    if (!starts_with(environ[i], "TENSORSAN_RUN=")) variables[kept++] = environ[i];
  variables[kept] = NULL;

  int log = logfile_descriptor(), status = 0;
  if (log < 0) return false;
  /* fork() would run handlers and take locks, and a copy of a large process is refused where overcommit is off. */
  pid_t child = vfork();
  if (!child) {
    dup2(log, STDIN_FILENO);
    /* The program may have used up its descriptors, and Python needs some to start. */
    for (int descriptor = STDERR_FILENO + 1; descriptor < DESCRIPTORS_FREED; descriptor++) close(descriptor);
    execve(words[0], words, variables);
    _exit(127);
  }
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return child > 0 && !status;
}

static void report(char *occasion) {
  if (!run_reporter(occasion)) events_print_last();
}

static void report_stop(void) {
  if (to_be_replaced == getpid()) {
    for (int i = 0; i < 3; i++) dup2(last_streams[i], i);
    execv(reporter[0], reporter);
  }
  if (to_be_replaced || (reporter_mode == REPORTER_RUN_IF_UNREAD && !events_are_unread())) return;
  if (frame_current() && PyGILState_Check()) PyEval_SaveThread(); /* In Jupyter, a Python thread carries the output. */
  report(reporter_mode == REPORTER_RUN_IF_UNREAD ? "stopped-unread" : "stopped");
}

static void report_unread_findings(void) {
  if (reporter && reporter_mode == REPORTER_RUN_IF_UNREAD && !is_sandboxed && events_are_unread()) report("unread");
}

static void flush_output(void) {
  for (const char *const *name = (const char *const[]){"stdout", "stderr", NULL}; *name; name++)
    if (PySys_GetObject(*name) && !PyObject_CallMethod(PySys_GetObject(*name), "flush", NULL)) PyErr_Clear();
}

/* Also the handler for a last word that hangs or faults, which must not cost the report. */
static void report_and_exit(int signal_number) {
  static atomic_bool has_begun;
  if (is_sandboxed || !reporter || atomic_exchange(&has_begun, true)) _exit(EXIT_FINDINGS);
  alarm(0);
  report_stop();
  if (!signal_number && frame_current()) { /* Jupyter has yet to send the report on. */
    alarm(FLUSH_SECONDS);
    PyGILState_Ensure();
    flush_output();
  }
  _exit(EXIT_FINDINGS);
}

/* What the program printed must not be lost in its buffers, and the finding wants its names. The record is safe by
 * now, so this may try Python even from a signal handler: if it hangs or faults, the process ends all the same. */
static void say_last_words(void) {
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL); /* Another signal would overwrite the first one's frames. */
  Thread *thread = thread_current();
  bool has_python = Py_IsInitialized() && (frame_current() || (thread && thread->engine.key));
  if (has_python) {
    PyGILState_Ensure();
    PyErr_Clear();
    flush_output();
  }
  fflush(stdout);
  if (has_python && verdict_before_exit) verdict_before_exit();
  if (has_python && thread && !event_is_open()) {
    thread->muted++;
    alarm(DESCRIBE_SECONDS);
    surroundings_describe(NULL);
    Py_XDECREF(callback("on_stopping", "()"));
  }
  report_and_exit(0);
}

/* A stack that the program has set up for its own signal handlers, as faulthandler does, is too small for Python. */
static void end_process(int signal_number UNUSED) {
  static ucontext_t context;
  stack_t present;
  char *room = !sigaltstack(NULL, &present) && present.ss_flags & SS_ONSTACK ? pages_table(STACK_BYTES) : NULL;
  if (room && !getcontext(&context)) {
    context.uc_stack = (stack_t){.ss_sp = room, .ss_size = STACK_BYTES};
    makecontext(&context, say_last_words, 0);
    setcontext(&context);
  }
  say_last_words();
}

void verdict_stop(Thread *owner) {
  pid_t own = own_thread_id(), first = 0;
  events_before_stop();
  if (!atomic_compare_exchange_strong(&stopping_thread, &first, own))
    while (first != own) pause();
  if (first || is_sandboxed) report_and_exit(SIGSEGV);

  sigset_t timer;
  sigemptyset(&timer);
  sigaddset(&timer, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &timer, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = report_and_exit, .sa_flags = SA_NODEFER}, NULL);
  alarm(FLUSH_SECONDS);
  if (owner && owner->id != own) { /* It may be holding the GIL while it waits for this worker. */
    signal(SIGUSR2, end_process);
    syscall(SYS_tgkill, getpid(), owner->id, SIGUSR2);
    for (;;) pause();
  }
  end_process(0);
  __builtin_unreachable();
}

static int settle_from_main_thread(void *unused UNUSED) {
  is_scheduled = false;
  Thread *thread = thread_current();
  if (thread && !thread->muted) verdict_settle_soon(thread);
  return 0;
}

static void mark_pending(Thread *thread) {
  if (!thread) return;
  thread->pending = has_verdicts = true;
  /* Outside a watched call there is no end of a call to wait for, and autograd's threads run no Python. The lock that
   * this takes is safe in the fault handler: Python holds it only around its own queue, where nothing faults. */
  if ((!thread->depth || !thread->python) && Py_IsInitialized() && !atomic_exchange(&is_scheduled, true))
    if (Py_AddPendingCall(settle_from_main_thread, NULL)) is_scheduled = false;
}

void verdict_warning(void) {
  Thread *thread = thread_current();
  if (thread && thread->last_event_was_new && !is_sandboxed) mark_pending(thread);
}

void verdict_error(void) {
  if (options.on_error == ON_ERROR_STOP) verdict_stop(NULL);
  if (options.on_error == ON_ERROR_ASK)
    mark_pending(thread_current());
  else
    verdict_warning();
}

void verdict_report(const Schema *schema, void *event, uint64_t variant) {
  const EvidenceEvent *evidence = event;
  event_log(schema, event, variant);
  if (Kind_is_error[evidence->kind ? (int)evidence->kind : schema->likeliest_kind] && !evidence->note &&
      !evidence->unproved)
    verdict_error();
  else
    verdict_warning();
}

static bool is_protected(const Block *block, const char *page) {
  return block->status == BLOCK_QUARANTINED && !block->zeroed && span_holds(block->body, page);
}

static bool open_page(char *page, bool is_write) {
  Block *block = arena_find(page);
  const OpenPage *last = open_count ? &open_pages[open_count - 1] : NULL;
  for (size_t back = 1; back <= MIN(open_count, 64); back++)
    if (open_pages[open_count - back].page == page) return true; /* Another worker got here first. */
  /* A loop that has run through a whole guard is about to reach the next block's data. */
  bool runs_on = last && last->block != block && (last->page + page_size == page || last->page == page + page_size);
  if (open_count == COUNT(open_pages) || runs_on) return false;
  bool opened = !block                      ? pages_map(page, page_size)
                : is_protected(block, page) ? pages_unprotect(block->guard, page, page_size)
                                            : pages_open(block->guard, page, page_size);
  if (opened) open_pages[open_count++] = (OpenPage){page, block, is_write};
  return opened;
}

bool verdict_resume(Thread *owner, char *address, bool is_write) {
  if (options.on_error == ON_ERROR_STOP || (uintptr_t)address < 64 * KIB) return false;
  lock(&open_lock);
  bool opened = open_page(page_start(address), is_write);
  unlock(&open_lock);
  if (opened) mark_pending(owner ? owner : thread_current());
  return opened;
}

bool verdict_has_resumed_write(const Block *block) {
  bool has = false;
  lock(&open_lock);
  for (size_t i = 0; i < open_count && !has; i++) has = open_pages[i].block == block && open_pages[i].is_write;
  unlock(&open_lock);
  return has;
}

static void close_pages(void) {
  if (!open_count) return;
  lock(&open_lock);
  arena_pause(); /* Keeps the blocks from changing state meanwhile. */
  while (open_count) {
    OpenPage open = open_pages[--open_count];
    if (!open.block)
      munmap(open.page, page_size);
    else if (is_protected(open.block, open.page))
      pages_protect(open.block->guard, open.page, page_size);
    else if (!span_holds(open.block->body, open.page) || open.block->status == BLOCK_QUARANTINED)
      pages_close(open.block->guard, open.page, page_size);
  }
  arena_resume();
  unlock(&open_lock);
}

PyObject *verdict_settle(Thread *thread) {
  thread->pending = false;
  close_pages();
  thread->muted++;
  surroundings_describe(thread);
  bool asks = options.on_error == ON_ERROR_ASK && (has_verdicts || events_have_findings());
  PyObject *exception = asks ? callback("on_recorded", "()") : NULL;
  thread->muted--;
  if (exception == Py_None) Py_CLEAR(exception);
  return exception;
}

void verdict_settle_soon(Thread *thread) {
  Gil gil;
  if (!callback_enter(thread, &gil)) return close_pages();
  PyObject *exception = verdict_settle(thread);
  if (exception) callback_raise_soon(exception);
  callback_leave(thread, gil);
}
