/* Faults that come while something is in the way of recording them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef SLOW_TO_LOAD
/* The loader's lock is held while this runs. */
__attribute__((constructor)) static void never_finish(void) {
  *(volatile int *)strtoul(getenv("LOADING_FLAG"), NULL, 10) = 1;
  for (;;) pause();
}
#else
extern char __ehdr_start;
volatile int loading;

static void *load(void *path) { return dlopen(path, RTLD_NOW); }

void overrun_while_loading(char *data, long bytes, char *path) {
  pthread_t thread;
  pthread_create(&thread, NULL, load, path);
  while (!loading) usleep(1000);
  memset(data, 1, bytes);
}

/* Naming this function then faults, because the names are on the library's first page. */
void overrun_and_hide(char *data, long bytes) {
  memset(data, 1, bytes);
  mprotect(&__ehdr_start, 1, PROT_NONE);
}

void first(char *data, long bytes) { memset(data, 1, bytes); }
void second(char *data, long bytes) { memset(data, 2, bytes); }
#endif
