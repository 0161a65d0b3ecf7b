#include "os/watchpoint.h"

#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/process.h"
#include "os/confine.h"
#include "os/stack.h"

#define MAX_STEPS 200000
#define WIDEST_STORE 64
#define HANDLER_FRAMES 8

#if defined(__x86_64__)
#define INSTRUCTION(context) (void *)((ucontext_t *)(context))->uc_mcontext.gregs[REG_RIP]
#define TRAP_FLAG 0x100

static void set_stepping(ucontext_t *context, bool steps) {
  greg_t *flags = &context->uc_mcontext.gregs[REG_EFL];
  *flags = steps ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
}
#else
#define INSTRUCTION(context) (void *)((ucontext_t *)(context))->uc_mcontext.pc

static void set_stepping(ucontext_t *context UNUSED, bool steps UNUSED) { _exit(0); }
#endif

typedef struct {
  Span pages;
  const View *view; /* If it is NULL, the next two count. */
  char *byte, old_value;
} Watchpoint;

static Watchpoint watchpoints[64];
static unsigned added, steps;
static int output_descriptor;
static Store (*trim_store)(Store);

/* The thread that is taking a step, or changing the list. */
static _Atomic pid_t owner;
static struct {
  void *instruction;
  char *address;
  int count;
  char *open_pages[16]; /* A scatter has as many addresses. */
} step;

#define FOR_WATCHPOINTS(each) for (Watchpoint *each = watchpoints; each < watchpoints + COUNT(watchpoints); each++)

static void take_turn(void) {
  pid_t own = own_thread_id();
  for (pid_t found = 0; !atomic_compare_exchange_strong(&owner, &found, own) && found != own; found = 0) continue;
}

static void protect(Span pages, int protection) {
  if (span_bytes(pages) && !confine_protect(pages, protection)) _exit(0);
}

static void drop(Watchpoint *dropped) {
  Span pages = dropped->pages;
  *dropped = (Watchpoint){0};
  protect(pages, PROT_READ | PROT_WRITE);
  FOR_WATCHPOINTS(other) protect(span_common(other->pages, pages), PROT_READ);
}

static void add(Span bytes, Watchpoint watchpoint) {
  take_turn();
  Watchpoint *place = &watchpoints[added++ % COUNT(watchpoints)];
  drop(place);
  *place = watchpoint;
  place->pages = (Span){page_start(bytes.start), page_start(bytes.end - 1) + page_size};
  protect(place->pages, PROT_READ);
  owner = 0;
}

void watchpoint_on_byte(char *byte) { add((Span){byte, byte + 1}, (Watchpoint){.byte = byte, .old_value = *byte}); }

void watchpoint_on_view(const View *view) { add(view_span(view), (Watchpoint){.view = view}); }

void watchpoints_remove(Span memory) {
  take_turn();
  FOR_WATCHPOINTS(each)
  if (each->view ? spans_meet(memory, view_span(each->view)) : span_holds(memory, each->byte)) drop(each);
  owner = 0;
}

static _Noreturn void tell(void *context) {
  FOR_WATCHPOINTS(each) protect(each->pages, PROT_READ | PROT_WRITE); /* The unwinder may write to the heap. */
  Store store = {1, {step.instruction}};
  void *frames[HANDLER_FRAMES + COUNT(store.frames)];
  int count = stack_trim(frames, backtrace(frames, COUNT(frames))), at = 0;
  while (at < count && frames[at] != INSTRUCTION(context)) at++;
  while (++at < count && store.count < (int)COUNT(store.frames)) store.frames[store.count++] = (char *)frames[at] - 1;
  store = trim_store(store);
  _exit(write(output_descriptor, &store, sizeof store) < 0);
}

static bool is_in_element(const View *view, char *address) {
  char copy = (char)~*address;
  view_overlay(view, (Span){address, address + 1}, &copy);
  return copy == *address;
}

static void on_fault(int number UNUSED, siginfo_t *info, void *context) {
  take_turn();
  char *address = info->si_addr, *page = page_start(address);
  step.instruction = INSTRUCTION(context);
  step.address = address;
  bool is_watched = false;
  FOR_WATCHPOINTS(each) {
    if (!span_holds(each->pages, address)) continue;
    is_watched = true;
    if (each->view && is_in_element(each->view, address)) tell(context);
    if (each->byte && *each->byte != each->old_value) _exit(0); /* Another thread got in during a step. */
  }
  if (!is_watched || step.count == COUNT(step.open_pages) || ++steps > MAX_STEPS) _exit(0);
  step.open_pages[step.count++] = page;
  protect((Span){page, page + page_size}, PROT_READ | PROT_WRITE);
  set_stepping(context, true);
}

static void after_step(int number UNUSED, siginfo_t *info UNUSED, void *context) {
  if (owner != own_thread_id()) _exit(0);
  FOR_WATCHPOINTS(each) {
    if (!each->byte || *each->byte == each->old_value) continue;
    /* The page was open to all threads, so with several the store has to be at this very place. */
    size_t reach = confine_has_other_threads() ? sizeof(float) : WIDEST_STORE;
    if ((size_t)(each->byte - step.address) >= reach) _exit(0);
    tell(context);
  }
  for (; step.count; step.count--)
    protect((Span){step.open_pages[step.count - 1], step.open_pages[step.count - 1] + page_size}, PROT_READ);
  set_stepping(context, false);
  owner = 0;
}

void watchpoints_start(int output, Store (*trim)(Store)) {
  trim_store = trim;
  output_descriptor = output;
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = after_step, .sa_flags = SA_SIGINFO}, NULL);
  signal(SIGBUS, SIG_DFL);
  sigset_t trap;
  sigemptyset(&trap);
  sigaddset(&trap, SIGTRAP);
  sigprocmask(SIG_UNBLOCK, &trap, NULL);
}
