#include "intercept/autograd.h"

#include "base/process.h"
#include "detect/detector.h"
#include "detect/growth.h"
#include "detect/mutation/saved.h"
#include "detect/mutation/saves.h"
#include "detect/mutation/versions.h"
#include "intercept/abi.h"
#include "os/patch.h"

void *saved_real_unpack;

static void (*real_save)(void *, const void *, bool, bool), (*real_save_optional)(void *, const void *, bool, bool);
static uint64_t (*next_sequence)(void);
static bool (*keeps_graph)(void);
static _Thread_local uint64_t saves_noted;

/* A SavedVariable starts with its tensor. */
static const TensorImpl *tensor_in(const void *variable) { return *(TensorImpl *const *)variable; }

static void note_saved(const void *variable) {
  saves_noted++;
  Thread *thread = thread_current();
  Operand saved;
  if (!thread || thread->muted || !operand_of_tensor(&saved, tensor_in(variable), USE_READ)) return;
  if (saved.condition == OPERAND_MISFIT || view_numel(&saved.view) <= 0) return;
  if (saved.block.block) DETECT(on_read, thread, saved.block.block, &saved.view, READ_BY_TORCH);
  /* A tensor is saved just after its node has got its number. */
  if (options.leaks && (saved.block.block ? saved.view.base == saved.block.block->data : !operand_is_on_host(&saved)))
    growth_note_save((int64_t)next_sequence() - 1, &saved.view);
  saved_note(thread, &saved, next_sequence());
}

void saved_unpacking(const void *variable) {
  Thread *thread = thread_if_known();
  const Call *node = thread && !thread->muted ? call_enclosing(thread, CALL_NODE) : NULL;
  if (node && options.leaks) growth_note_unpack(node->sequence, tensor_in(variable), keeps_graph && keeps_graph());
  if (node) versions_check(node, tensor_in(variable));
  if (node) saved_unpack(thread, node, tensor_in(variable), keeps_graph && keeps_graph());
}

static void save(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  real_save(variable, tensor, is_output, is_in_place_on_view);
  note_saved(variable);
}

/* Depending on the build, this constructor calls the other one through its import, or has it inlined. */
static void save_optional(void *variable, const void *tensor, bool is_output, bool is_in_place_on_view) {
  uint64_t before = saves_noted;
  real_save_optional(variable, tensor, is_output, is_in_place_on_view);
  if (saves_noted == before) note_saved(variable);
}

bool autograd_watch(void) {
  static Import imports[] = {
      {"_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb", save, (void **)&real_save, NULL, 0},
      {"_ZNK5torch8autograd13SavedVariable6unpackE*", abi_unpack, &saved_real_unpack, NULL, 0},
      {"_ZN5torch8autograd13SavedVariableC1ERKSt8optionalIN2at6TensorEEbb", save_optional, (void **)&real_save_optional,
       NULL, 0},
  };
  keeps_graph = patch_symbol("libtorch_cpu.so", "_ZN5torch8autograd33get_current_graph_task_keep_graphEv");
  next_sequence = patch_symbol("libtorch_cpu.so", "_ZN2at15sequence_number4peekEv");
  if (!next_sequence || !saves_init()) return false;
  patch_imports(imports, COUNT(imports));
  return imports[0].patched && imports[1].patched;
}
