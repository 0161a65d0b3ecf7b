#include "base/process.h"

#include <sys/syscall.h>
#include <unistd.h>

Options options;
int64_t optimizer_steps = -1;
bool is_sandboxed, is_asleep;
const void *main_thread_pointer;
void (*unchecked_sink)(const char *what, const char *why);

static ForkHandler *fork_handlers;

int own_thread_id(void) { return (int)syscall(SYS_gettid); }

AT_LOAD static void note_main_thread(void) {
  if (own_thread_id() == getpid()) main_thread_pointer = thread_pointer();
}

/* If another thread has forked, a new one may get the first one's pointer. */
AFTER_FORK {
  if (!is_main_thread()) main_thread_pointer = NULL;
}

void unchecked(const char *what, const char *why) {
  if (unchecked_sink && !is_sandboxed && !is_asleep) unchecked_sink(what, why);
}

void fork_add_handler(ForkHandler *handler) {
  handler->next = fork_handlers;
  fork_handlers = handler;
}

void fork_run_handlers(void) {
  for (const ForkHandler *handler = fork_handlers; handler; handler = handler->next) handler->run();
}
