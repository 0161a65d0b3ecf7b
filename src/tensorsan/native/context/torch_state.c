#include "context/torch_state.h"

#include "os/patch.h"

static int (*exceptions_in_flight)(void);
static const void *(*context)(void);
static bool (*is_deterministic)(const void *), (*fills_memory)(const void *);
static uint64_t (*peek_sequence)(void);
static bool (*requires_grad)(const TensorImpl *), (*records_gradients)(void), (*keeps_graph)(void);

void torch_state_init(void) {
  exceptions_in_flight = patch_symbol("libtorch_cpu.so", "_ZSt19uncaught_exceptionsv");
  context = patch_symbol("libtorch_cpu.so", "_ZN2at13globalContextEv");
  is_deterministic = patch_symbol("libtorch_cpu.so", "_ZNK2at7Context23deterministicAlgorithmsEv");
  fills_memory = patch_symbol("libtorch_cpu.so", "_ZNK2at7Context36deterministicFillUninitializedMemoryEv");
  requires_grad = patch_symbol("libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv");
  records_gradients = patch_symbol("libc10.so", "_ZN3c108GradMode10is_enabledEv");
  peek_sequence = patch_symbol("libtorch_cpu.so", "_ZN2at15sequence_number4peekEv");
  keeps_graph = patch_symbol("libtorch_cpu.so", "_ZN5torch8autograd33get_current_graph_task_keep_graphEv");
}

bool torch_is_raising(void) { return exceptions_in_flight && exceptions_in_flight(); }

bool torch_fills_empty(void) { /* torch 2.1 has no switch for it, and always fills. */
  return context && is_deterministic && is_deterministic(context()) && (!fills_memory || fills_memory(context()));
}

bool torch_requires_grad(const TensorImpl *tensor) { return requires_grad && requires_grad(tensor); }

bool torch_is_updating_parameter(const TensorImpl *tensor) {
  return requires_grad && records_gradients && requires_grad(tensor) && !records_gradients();
}

int64_t torch_next_node(void) {
  return peek_sequence && records_gradients && records_gradients() ? (int64_t)peek_sequence() : -1;
}

/* A pass with `create_graph` records gradients too, and keeps its graph. */
bool torch_is_recomputing(void) { return records_gradients && keeps_graph && records_gradients() && !keeps_graph(); }
