#include "allocators.h"

#include <sys/mman.h>

#include "blocks.h"
#include "events.h"
#include "patch.h"

/* Kernels round differently at other alignments, so each library keeps its own. */
#define TORCH_ALIGNMENT 64
#define NUMPY_ALIGNMENT 16
#define NUMPY_DEFAULT_HANDLER 306 /* Its place in the C API's table. */
#define NUMPY_HUGE_PAGES (4 * MIB)

static Block *owned_block(void *data) {
  Block *block = arena_find(data);
  return block && block->data == data ? block : NULL;
}

static void release(Block *block) {
  if (block->state == BLOCK_LIVE) block_free(block);
}

static void *fell_back(void *data, size_t size) {
  if (data && size && !arena_is_full())
    event_unchecked("some tensors", "the system refused the guarding allocator more memory");
  return data;
}

static void *(*torch_allocate)(size_t);
static void (*torch_free)(void *);

static void *allocate_for_torch(size_t size) {
  Block *block = block_make(size, TORCH_ALIGNMENT, false);
  return block ? block->data : fell_back(torch_allocate(size), size); /* torch raises its usual error if it must. */
}

static void free_for_torch(void *data) {
  Block *block = owned_block(data);
  block ? release(block) : torch_free(data);
}

/* Other callers hand the result to a `free_cpu` whose address they may have taken before we came. */
static bool is_c10(const char *library) { return strstr(library, "libc10.so"); }

bool allocators_take_torch(void) {
  static Import freeing = {.symbol = "_ZN3c108free_cpuEPv",
                           .replacement = free_for_torch,
                           .original = (void **)&torch_free,
                           .wanted = is_c10};
  static Import allocating = {.symbol = "_ZN3c109alloc_cpuEm",
                              .replacement = allocate_for_torch,
                              .original = (void **)&torch_allocate,
                              .wanted = is_c10};
  patch_imports(&freeing, 1);
  if (freeing.patched) patch_imports(&allocating, 1);
  return allocating.patched;
}

/* PyDataMem_Handler, from NumPy's NEP 49. */
typedef struct {
  char name[127];
  uint8_t version;
  void *context;
  void *(*allocate)(void *, size_t);
  void *(*allocate_zeroed)(void *, size_t, size_t);
  void *(*reallocate)(void *, void *, size_t);
  void (*free)(void *, void *, size_t);
} NumpyHandler;

static NumpyHandler numpy;

static Block *make_for_numpy(size_t size) {
  Block *block = block_make(size, NUMPY_ALIGNMENT, true);
  if (block && size >= NUMPY_HUGE_PAGES)
    madvise(block->body.start, span_bytes(block->body), MADV_HUGEPAGE); /* As NumPy does. */
  return block;
}

static void *allocate_for_numpy(void *context, size_t size) {
  Block *block = make_for_numpy(size);
  return block ? block->data : fell_back(numpy.allocate(context, size), size);
}

static void *allocate_zeroed_for_numpy(void *context, size_t count, size_t itemsize) {
  size_t size;
  Block *block = __builtin_mul_overflow(count, itemsize, &size) ? NULL : make_for_numpy(size);
  if (!block) return fell_back(numpy.allocate_zeroed(context, count, itemsize), size);
  arena_zero(block);
  return block->data;
}

static void *reallocate_for_numpy(void *context, void *data, size_t size) {
  Block *block = owned_block(data);
  if (!block) return numpy.reallocate(context, data, size);
  if (size == block->size) return data;
  /* realloc grows a large array without copying it, which readers of long files count on. */
  void *moved = size > block->size && size >= MIB ? numpy.allocate(context, size) : allocate_for_numpy(context, size);
  if (!moved) return NULL;
  memcpy(moved, data, LESSER(size, block->size));
  if (block->life.lent_at) block->life.exposed = block->life.lent_at, block->life.exposed_by = "from_numpy()";
  release(block);
  return moved;
}

static void free_for_numpy(void *context, void *data, size_t size) {
  Block *block = owned_block(data);
  block ? release(block) : numpy.free(context, data, size);
}

/* PyDataMem_SetHandler would reach only the calling thread's context, so the default handler itself is changed. */
bool allocators_take_numpy(PyObject *table) {
  PyObject ***api = PyCapsule_GetPointer(table, NULL);
  NumpyHandler *handler = api ? PyCapsule_GetPointer(*api[NUMPY_DEFAULT_HANDLER], "mem_handler") : NULL;
  PyErr_Clear();
  if (!handler || handler->version != 1 || strcmp(handler->name, "default_allocator")) return false;
  if (handler->free == free_for_numpy) return true;
  numpy = *handler;
  return patch_word((void **)&handler->free, free_for_numpy) &&
         patch_word((void **)&handler->reallocate, reallocate_for_numpy) &&
         patch_word((void **)&handler->allocate, allocate_for_numpy) &&
         patch_word((void **)&handler->allocate_zeroed, allocate_zeroed_for_numpy);
}
