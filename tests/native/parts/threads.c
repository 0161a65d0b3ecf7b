/* The places where threads meet. */
#include "detect/borrowed.h"
#include "harness.h"
#include "log/events.h"

#define THREADS 4
#define ROUNDS 400

DEFINE_OPERATOR(sum, 0, USE_READ);
DEFINE_OPERATOR(fill_, 0, USE_OVERWRITE);

static void log_events(int number) {
  HERE;
  for (int round = 0; round < ROUNDS; round++) {
    LOG_EVENT(LoadEvent, 0, .path = "shared");
    LOG_EVENT(LoadEvent, (uint64_t)(1 + number * ROUNDS + round), .path = "own", .flags = number * ROUNDS + round);
  }
}

SCENARIO(threads_log_events) { on_threads(THREADS, log_events); }

static void skip_checks(int number UNUSED) {
  for (int round = 0; round < ROUNDS; round++)
    for (char why[] = "a"; *why <= 'z'; ++*why) unchecked("some checks", why);
}

SCENARIO(threads_skip_checks) { on_threads(THREADS, skip_checks); }

static Tensor *weight;

static void train(int number UNUSED) {
  for (int round = 0; round < ROUNDS; round++) {
    Tensor *x = ZEROS(8);
    int64_t first = SAVE(weight), second = SAVE(x);
    OPERATOR (fill_, detached(x)) fill(floats(x), 8, (float)(round % 2));
    BACKWARD("MulBackward0", second, x);
    BACKWARD("MulBackward0", first, weight);
    DROP(x);
  }
}

SCENARIO(threads_save_tensors) {
  weight = ZEROS(8);
  on_threads(THREADS, train);
}

static atomic_int releases;

static void release(void *pointer) {
  releases++;
  free(pointer);
}

static void borrow_and_free(int number UNUSED) {
  for (int round = 0; round < ROUNDS; round++) {
    Tensor *x = tensor_over(calloc(1, 32), 32, float32);
    borrowed_note(floats(x), site_current());
    OPERATOR (sum, x) continue;
    if (!borrowed_quarantine((Freed){floats(x), release}, 0)) release(floats(x));
  }
}

SCENARIO(threads_free_borrowed_memory) {
  on_threads(THREADS, borrow_and_free);
  EXPECT(releases == THREADS * ROUNDS - 32);
}

static Tensor *_Atomic to_be_freed;

static void give_and_call_again(void) {
  for (int round = 0; round < ROUNDS; round++) {
    Tensor *x = ZEROS(1 + round);
    FOREIGN ("keep", x) continue;
    to_be_freed = x;
    while (to_be_freed) {
      FOREIGN ("step", NULL) continue;
      sched_yield();
    }
  }
}

static void free_what_was_given(void) {
  for (int round = 0; round < ROUNDS; round++) {
    while (!to_be_freed) sched_yield();
    DROP(to_be_freed);
    to_be_freed = NULL;
  }
}

static void give_or_free(int number) { number ? give_and_call_again() : free_what_was_given(); }

/* A call checks the redzones of blocks that earlier calls were given. If that overlapped a free it would fault. */
SCENARIO(threads_check_and_free_redzones) { on_threads(2, give_or_free); }
