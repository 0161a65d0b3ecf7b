#include "cuda/driver/torch_streams.h"

#include <cstring>

#include "cuda/driver/streams.h"

namespace tensorsan {
namespace {

constexpr char kGetHandle[] = "_ZNK3c104cuda10CUDAStream6streamEv";

TorchStream (*get_current_stream)(int8_t);
Handle (*get_handle)(const TorchStream*);

// Once its handle has escaped, a stream may be given work that we do not see, as by NCCL.
Handle give_out(const TorchStream* stream) { return core->asleep() ? get_handle(stream) : handle_of(*stream); }

// The operators' own libraries ask at each launch.
bool gives_handles_out(const char* library) {
  return !strstr(library, "/libtorch_cuda") && !strstr(library, "/libc10");
}

}  // namespace

bool follow_torch_streams() {
  get_current_stream = reinterpret_cast<decltype(get_current_stream)>(
      core->symbol("libc10_cuda.so", "_ZN3c104cuda20getCurrentCUDAStreamEa"));
  get_handle = reinterpret_cast<decltype(get_handle)>(core->symbol("libc10_cuda.so", kGetHandle));
  if (!get_current_stream || !get_handle) return false;
  core->patch(kGetHandle, reinterpret_cast<void*>(give_out), reinterpret_cast<void**>(&get_handle), gives_handles_out);
  return true;
}

Handle handle_of(const TorchStream& stream) {
  const Handle handle = get_handle(&stream);
  // An external stream's id is its handle.
  if (!handle || address_of(handle) == static_cast<Address>(stream.id)) return handle;
  const StateLock lock;
  note_permanent(stream.device.index, handle);
  return handle;
}

Handle current_stream(int device) { return handle_of(get_current_stream(static_cast<int8_t>(device))); }
int torch_device() { return get_current_stream(-1).device.index; }

const Order::Stream* follow_current_stream(int device) {
  const Handle handle = current_stream(device);
  const StateLock lock;
  if (is_destroyed(handle)) return nullptr;
  const Order::Stream& stream = stream_of(device, handle);
  note_queued(stream);
  return &stream;
}

}  // namespace tensorsan
