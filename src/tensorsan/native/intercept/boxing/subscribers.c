#include "intercept/boxing/subscribers.h"

#include <stdlib.h>

#include "intercept/abi.h"
#include "os/patch.h"

#define SYMBOL "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE"
#define SCOPE_FUNCTION 0
#define SCOPE_UNUSED 5 /* BUILD_FEATURE, which only mobile builds and the profiler subscribe to. */

/* std::optional<at::StepCallbacks>. Up to four subscribers lie inside it, and then it needs no destructor. */
typedef struct {
  const void *first;
  uint32_t count, capacity;
  struct {
    void (*start)(void), (*end)(void);
  } inside[4];
  uint64_t thread_id;
  uint8_t scope;
  bool needs_inputs, needs_outputs;
  _Alignas(8) uint8_t has_value;
} Subscribers;

static void *real;
static bool is_known;

THREAD_STATE(bool, skips_next)

static bool is_only_ours(const Subscribers *found) {
  return found->first == found->inside && found->count == 1 && found->inside[0].start == abi_operator_start;
}

/* torch asks this before each operator. Most are called by other operators, such as the four that turn a Python number
 * into a tensor, and the observer would pass over them. */
void *subscribers_find(void *result, uint8_t scope) {
  Subscribers *found = result;
  Thread *thread = thread_if_known();
  bool is_skipped = thread && *skips_next(thread);
  bool is_inside = thread && !is_skipped && call_is_inside_opaque(thread, frame_current());
  if (is_skipped) *skips_next(thread) = false;
  if (is_inside && scope == SCOPE_FUNCTION) is_skipped = call_top(thread)->has_no_other_subscriber;
  if (!is_skipped) abi_call_returning(result, (void *)(uintptr_t)scope, real);
  if (is_skipped || (is_inside && found->has_value && is_only_ours(found))) found->has_value = false;
  return result;
}

void subscribers_skip_next(Thread *thread, bool skips) { *skips_next(thread) = skips; }

bool subscribers_are_only_ours(void) {
  Subscribers found;
  abi_call_returning(&found, (void *)SCOPE_FUNCTION, real);
  if (found.has_value && found.first != found.inside) free((void *)found.first);
  return found.has_value && is_only_ours(&found);
}

void subscribers_forgo_outputs(const void *record) {
  Subscribers *own = (Subscribers *)((void **)record + 1); /* Behind the table of virtual functions. */
  if (is_known && own->capacity >= COUNT(own->inside) && own->count <= own->capacity) own->needs_outputs = false;
}

static bool has_expected_layout(void) {
  struct {
    Subscribers found;
    char beyond[256];
  } some, none;
  memset(&some, 0xAA, sizeof some);
  none = some;
  abi_call_returning(&some, (void *)SCOPE_FUNCTION, real);
  abi_call_returning(&none, (void *)SCOPE_UNUSED, real);
  for (size_t i = 0; i < sizeof some.beyond; i++)
    if (some.beyond[i] != (char)0xAA) return false;
  return some.found.has_value == 1 && is_only_ours(&some.found) && some.found.needs_outputs &&
         some.found.capacity == COUNT(some.found.inside) && !none.found.has_value;
}

bool subscribers_install(void) {
  static Import import = {.symbol = SYMBOL, .replacement = abi_subscribers, .original = &real};
  real = patch_symbol("libtorch_cpu.so", SYMBOL);
  is_known = real && has_expected_layout();
  if (is_known) patch_imports(&import, 1);
  return import.patched;
}
