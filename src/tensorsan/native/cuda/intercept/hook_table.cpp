#include "cuda/intercept/hook_table.h"

#include "cuda/intercept/copy_hooks.h"
#include "cuda/intercept/graph_hooks.h"
#include "cuda/intercept/launch_hooks.h"
#include "cuda/intercept/lookups.h"
#include "cuda/intercept/order_hooks.h"

namespace tensorsan {
namespace {

template <int kNumber, auto kBody>
struct Entry;

template <int kNumber, class... Arguments, Status (*kBody)(const Call&, Arguments...)>
struct Entry<kNumber, kBody> {
  static Status enter(Arguments... arguments) {
    // A sandbox replays a call, and must not reach its parent's GPU.
    if (core->sandboxed()) return kNotInitialized;
    return kBody({all_hooks().first[kNumber], __builtin_return_address(0)}, arguments...);
  }
};

constexpr int kFirstNumber = __COUNTER__ + 1;
#define HOOK(audience, name, ...) \
  {name, reinterpret_cast<void*>(Entry<__COUNTER__ - kFirstNumber, __VA_ARGS__>::enter), audience}
// With the variant that code compiled for per-thread default streams calls.
#define ASYNC(audience, name, ...) HOOK(audience, name, __VA_ARGS__), HOOK(audience, name "_ptsz", __VA_ARGS__)
#define BLOCKING(audience, name, ...) HOOK(audience, name, __VA_ARGS__), HOOK(audience, name "_ptds", __VA_ARGS__)
// A copy or a fill in both forms. Each may have a suffix for its version.
#define COPY(name, blocking_version, async_version, ...) \
  BLOCKING(kForeign, name blocking_version, __VA_ARGS__), ASYNC(kForeign, name "Async" async_version, __VA_ARGS__)
// A function that the runtime and the driver have under the same name.
#define BOTH(form, audience, name, ...) form(audience, "cuda" name, __VA_ARGS__), form(audience, "cu" name, __VA_ARGS__)

Hook hooks[] = {
    HOOK(kForeign, "cuGetProcAddress", versioned_lookup),
    HOOK(kForeign, "cuGetProcAddress_v2", versioned_lookup),
    ASYNC(kEveryone, "cudaGetDriverEntryPoint", runtime_lookup),
    ASYNC(kEveryone, "cudaGetDriverEntryPointByVersion", versioned_lookup),

    ASYNC(kForeign, "__cudaLaunchKernel", runtime_launch),
    ASYNC(kForeign, "cudaLaunchKernel", runtime_launch),
    ASYNC(kForeign, "cudaLaunchCooperativeKernel", runtime_launch),
    ASYNC(kForeign, "cudaLaunchKernelExC", runtime_launch_ex),
    ASYNC(kForeign, "cuLaunchKernel", driver_launch),
    ASYNC(kForeign, "cuLaunchCooperativeKernel", driver_launch),
    ASYNC(kForeign, "cuLaunchKernelEx", driver_launch_ex),
    HOOK(kTorch, "cuLaunchKernel", torch_launch),
    HOOK(kForeign, "cuLaunch", unread_work),
    HOOK(kForeign, "cuLaunchGrid", unread_work),
    HOOK(kForeign, "cuLaunchGridAsync", unread_work),
    BOTH(HOOK, kForeign, "LaunchCooperativeKernelMultiDevice", unread_work),
    BOTH(HOOK, kForeign, "GraphAddKernelNode", unread_work),
    HOOK(kForeign, "cuGraphAddKernelNode_v2", unread_work),
    BOTH(HOOK, kForeign, "GraphAddNode", unread_work),
    BOTH(HOOK, kForeign, "GraphAddNode_v2", unread_work),
    HOOK(kForeign, "cuGraphAddNode_v3", unread_work),
    BOTH(HOOK, kForeign, "GraphAddMemcpyNode", unread_work),
    HOOK(kForeign, "cudaGraphAddMemcpyNode1D", unread_work),
    BOTH(HOOK, kForeign, "GraphAddMemsetNode", unread_work),
    BOTH(ASYNC, kForeign, "MemcpyWithAttributesAsync", unread_work),
    BOTH(ASYNC, kForeign, "Memcpy3DWithAttributesAsync", unread_work),
    HOOK(kForeign, "cudaGetLastError", fetch_error),
    HOOK(kForeign, "cudaPeekAtLastError", fetch_error),

    HOOK(kForeign, "cudaGetSymbolAddress", touch_device_variable),
    HOOK(kForeign, "cuModuleGetGlobal_v2", touch_device_variable),
    BOTH(HOOK, kForeign, "LibraryGetGlobal", touch_device_variable),
    BOTH(HOOK, kForeign, "LibraryGetManaged", touch_device_variable),
    COPY("cudaMemcpyToSymbol", "", "", copy_to_symbol),
    COPY("cudaMemcpyFromSymbol", "", "", copy_from_symbol),

    COPY("cudaMemcpy", "", "", runtime_copy),
    COPY("cudaMemcpyPeer", "", "", peer_copy),
    COPY("cudaMemcpy2D", "", "", runtime_copy_2d),
    COPY("cudaMemcpy3D", "", "", runtime_copy_3d),
    COPY("cudaMemcpy3DPeer", "", "", runtime_peer_copy_3d),
    COPY("cudaMemcpyToArray", "", "", runtime_copy_to_array),
    COPY("cudaMemcpyFromArray", "", "", runtime_copy_from_array),
    COPY("cudaMemcpy2DToArray", "", "", copy_to_array_2d),
    COPY("cudaMemcpy2DFromArray", "", "", copy_from_array_2d),
    COPY("cudaMemset", "", "", fill<1>),
    COPY("cudaMemset2D", "", "", fill_2d<1>),
    COPY("cudaMemset3D", "", "", fill_3d),
    COPY("cuMemcpy", "", "", driver_copy),
    COPY("cuMemcpyHtoD", "_v2", "_v2", driver_copy),
    COPY("cuMemcpyDtoH", "_v2", "_v2", driver_copy),
    COPY("cuMemcpyDtoD", "_v2", "_v2", driver_copy),
    COPY("cuMemcpyPeer", "", "", peer_copy),
    COPY("cuMemcpy2D", "_v2", "_v2", driver_copy_2d),
    BLOCKING(kForeign, "cuMemcpy2DUnaligned_v2", driver_copy_2d),
    COPY("cuMemcpy3D", "_v2", "_v2", driver_copy_3d),
    COPY("cuMemcpy3DPeer", "", "", driver_copy_3d),
    COPY("cuMemcpyHtoA", "_v2", "_v2", driver_copy_to_array),
    COPY("cuMemcpyAtoH", "_v2", "_v2", driver_copy_from_array),
    BLOCKING(kForeign, "cuMemcpyDtoA_v2", driver_copy_to_array),
    BLOCKING(kForeign, "cuMemcpyAtoD_v2", driver_copy_from_array),
    COPY("cuMemsetD8", "_v2", "", fill<1>),
    COPY("cuMemsetD16", "_v2", "", fill<2>),
    COPY("cuMemsetD32", "_v2", "", fill<4>),
    COPY("cuMemsetD2D8", "_v2", "", fill_2d<1>),
    COPY("cuMemsetD2D16", "_v2", "", fill_2d<2>),
    COPY("cuMemsetD2D32", "_v2", "", fill_2d<4>),
    BOTH(ASYNC, kForeign, "MemcpyBatchAsync", batch_copy),
    ASYNC(kForeign, "cuMemcpyBatchAsync_v2", batch_copy),
    BOTH(ASYNC, kForeign, "Memcpy3DBatchAsync", batch_copy_3d),
    ASYNC(kForeign, "cuMemcpy3DBatchAsync_v2", batch_copy_3d),

    BOTH(HOOK, kEveryone, "StreamCreate", stream_create),
    BOTH(HOOK, kEveryone, "StreamCreateWithPriority", stream_create),
    HOOK(kEveryone, "cudaStreamCreateWithFlags", stream_create),
    HOOK(kEveryone, "cuGreenCtxStreamCreate", stream_create),
    BOTH(HOOK, kEveryone, "StreamDestroy", stream_destroy),
    HOOK(kEveryone, "cuStreamDestroy_v2", stream_destroy),
    BOTH(HOOK, kEveryone, "EventDestroy", event_destroy),
    HOOK(kEveryone, "cuEventDestroy_v2", event_destroy),
    BOTH(ASYNC, kEveryone, "EventRecord", event_record),
    BOTH(ASYNC, kEveryone, "EventRecordWithFlags", event_record_with_flags),
    BOTH(ASYNC, kEveryone, "StreamWaitEvent", stream_wait_with_flags),
    ASYNC(kEveryone, "cuStreamWaitValue32", stream_wait_for_value),
    ASYNC(kEveryone, "cuStreamWaitValue32_v2", stream_wait_for_value),
    ASYNC(kEveryone, "cuStreamWaitValue64", stream_wait_for_value),
    ASYNC(kEveryone, "cuStreamWaitValue64_v2", stream_wait_for_value),
    ASYNC(kEveryone, "cuStreamBatchMemOp", stream_wait_for_value),
    ASYNC(kEveryone, "cuStreamBatchMemOp_v2", stream_wait_for_value),
    BOTH(ASYNC, kEveryone, "LaunchHostFunc", host_function),
    BOTH(ASYNC, kEveryone, "LaunchHostFunc_v2", host_function),
    BOTH(ASYNC, kEveryone, "StreamAddCallback", host_function),
    BOTH(ASYNC, kEveryone, "StreamSynchronize", stream_done),
    BOTH(ASYNC, kEveryone, "StreamQuery", stream_done),
    BOTH(HOOK, kEveryone, "EventSynchronize", event_done),
    BOTH(HOOK, kEveryone, "EventQuery", event_done),
    BOTH(HOOK, kEveryone, "EventElapsedTime", events_done),
    BOTH(HOOK, kEveryone, "EventElapsedTime_v2", events_done),
    HOOK(kEveryone, "cudaDeviceSynchronize", device_done),
    HOOK(kEveryone, "cudaThreadSynchronize", device_done),
    HOOK(kEveryone, "cuCtxSynchronize", device_done),
    HOOK(kEveryone, "cuCtxSynchronize_v2", device_done),
    HOOK(kEveryone, "cudaFree", free_memory),
    HOOK(kEveryone, "cudaFreeHost", free_memory),
    HOOK(kEveryone, "cudaFreeArray", free_memory),
    HOOK(kEveryone, "cudaHostUnregister", free_memory),
    HOOK(kEveryone, "cuMemFree_v2", free_memory),
    HOOK(kEveryone, "cuMemFreeHost", free_memory),
    HOOK(kEveryone, "cuArrayDestroy", free_memory),
    HOOK(kEveryone, "cuMemHostUnregister", free_memory),
    HOOK(kEveryone, "cuCtxRecordEvent", orders_all_work),
    HOOK(kEveryone, "cuCtxWaitEvent", orders_all_work),
    HOOK(kEveryone, "cuGreenCtxRecordEvent", orders_all_work),
    HOOK(kEveryone, "cuGreenCtxWaitEvent", orders_all_work),
    BOTH(ASYNC, kEveryone, "WaitExternalSemaphoresAsync", orders_all_work),
    ASYNC(kEveryone, "cudaWaitExternalSemaphoresAsync_v2", orders_all_work),
    HOOK(kEveryone, "cudaDeviceReset", orders_all_work),
    HOOK(kEveryone, "cuDevicePrimaryCtxReset", orders_all_work),
    HOOK(kEveryone, "cuDevicePrimaryCtxReset_v2", orders_all_work),
    HOOK(kEveryone, "cuCtxDestroy_v2", orders_all_work),

    BOTH(ASYNC, kEveryone, "StreamBeginCapture", begin_capture),
    ASYNC(kEveryone, "cuStreamBeginCapture_v2", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamBeginCaptureToGraph", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamBeginRecaptureToGraph", begin_capture),
    BOTH(ASYNC, kEveryone, "StreamEndCapture", end_capture),
    BOTH(HOOK, kEveryone, "GraphInstantiate", instantiate),
    HOOK(kEveryone, "cuGraphInstantiate_v2", instantiate),
    BOTH(HOOK, kEveryone, "GraphInstantiateWithFlags", instantiate),
    BOTH(ASYNC, kEveryone, "GraphInstantiateWithParams", instantiate),
    BOTH(ASYNC, kEveryone, "GraphLaunch", launch_graph),
    BOTH(HOOK, kEveryone, "GraphDestroy", destroy_graph),
    BOTH(HOOK, kEveryone, "GraphExecDestroy", destroy_graph),
    BOTH(HOOK, kEveryone, "GraphExecUpdate", update_executable),
    HOOK(kEveryone, "cuGraphExecUpdate_v2", update_executable),
    BOTH(HOOK, kEveryone, "GraphExecNodeSetParams", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecKernelNodeSetParams", change_executable),
    HOOK(kEveryone, "cuGraphExecKernelNodeSetParams_v2", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecMemcpyNodeSetParams", change_executable),
    HOOK(kEveryone, "cudaGraphExecMemcpyNodeSetParams1D", change_executable),
    BOTH(HOOK, kEveryone, "GraphExecMemsetNodeSetParams", change_executable),
    BOTH(HOOK, kEveryone, "GraphNodeSetEnabled", change_executable),
    BOTH(HOOK, kEveryone, "GraphNodeSetParams", change_node),
    HOOK(kEveryone, "cuGraphNodeSetParams_v2", change_node),
    BOTH(HOOK, kEveryone, "GraphKernelNodeSetParams", change_node),
    HOOK(kEveryone, "cuGraphKernelNodeSetParams_v2", change_node),
    BOTH(HOOK, kEveryone, "GraphMemcpyNodeSetParams", change_node),
    HOOK(kEveryone, "cudaGraphMemcpyNodeSetParams1D", change_node),
    BOTH(HOOK, kEveryone, "GraphMemsetNodeSetParams", change_node),
    BOTH(HOOK, kEveryone, "GraphDestroyNode", change_node),
    BOTH(HOOK, kEveryone, "GraphAddEventRecordNode", add_event_node),
    BOTH(HOOK, kEveryone, "GraphAddEventWaitNode", add_event_node),
};

}  // namespace

Hooks all_hooks() { return {std::begin(hooks), std::end(hooks)}; }

}  // namespace tensorsan
