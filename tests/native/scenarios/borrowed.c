#include "detect/borrowed.h"

#include "harness.h"

DEFINE_OPERATOR(sum, 0, USE_READ);
DEFINE_OPERATOR(narrow, 0, USE_METADATA);

static atomic_int releases;

static void release(void *pointer) {
  releases++;
  free(pointer);
}

/* As the hook on `free` does. */
static void hooked_free(void *pointer) {
  Freed freed = {pointer, release};
  if (!borrowed_quarantine(freed, 0)) borrowed_free_after_call(freed);
}

#define FREE(pointer) (HERE, hooked_free(pointer))

static Tensor *from_blob(void) {
  Tensor *tensor = tensor_over(calloc(1, 32), 32, float32);
  FOREIGN ("from_blob", NULL) running.result = tensor;
  return tensor;
}

FAULTY(operator_reads_freed_heap_memory) {
  Tensor *x = from_blob();
  if (!is_fixed) FREE(floats(x));
  OPERATOR (sum, x) EXPECT(floats(x)[7] == 0); /* ASan would object if the memory had gone back to malloc. */
}

FAULTY(kernel_gets_freed_heap_memory) {
  Tensor *x = from_blob();
  if (!is_fixed) FREE(floats(x));
  FOREIGN ("scale", slice(x, 4, 4, 1)) continue;
}

FAULTY(kernel_returns_what_it_has_freed) {
  FOREIGN ("make", NULL) {
    running.result = tensor_over(calloc(1, 32), 32, float32);
    if (!is_fixed) hooked_free(floats(running.result));
  }
}

FAULTY(kernel_returns_its_stack) {
  static float lasting[8];
  char *dead = (char *)__builtin_frame_address(0) - 32 * KIB;
  FOREIGN ("make", NULL) running.result = tensor_over(is_fixed ? (char *)lasting : dead, 32, float32);
}

FAULTY(buffer_has_shrunk) {
  static float bytes[8];
  Tensor *x = tensor_over(bytes, sizeof bytes, float32);
  HERE, borrowed_note_buffer(x->storage, (PyObject *)bytes, site_current());
  answers.buffer = (Span){(char *)bytes, (char *)(bytes + (is_fixed ? 8 : 7))};
  OPERATOR (sum, x) continue;
}

LEGAL(kernel_returns_its_callers_stack) {
  FOREIGN ("make", NULL) running.result = tensor_over(__builtin_frame_address(0), 4, float32);
}

LEGAL(kernel_frees_its_scratch_space) {
  FOREIGN ("make", NULL) {
    for (int i = 0; i < 100; i++) hooked_free(malloc(32));
    running.result = tensor_over(calloc(1, 32), 32, float32);
  }
  EXPECT(releases == 100);
}

LEGAL(freed_heap_memory_is_only_viewed) {
  Tensor *x = from_blob();
  FREE(floats(x));
  OPERATOR (narrow, x) continue;
}

LEGAL(quarantine_gives_heap_memory_back) {
  for (int i = 0; i < 100; i++) FREE(floats(from_blob()));
  EXPECT(releases == 100 - 32);
}
