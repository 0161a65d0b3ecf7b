// torch's current stream, and which streams are its own.
#pragma once

#include "cuda/driver/state.h"

namespace tensorsan {

// c10::Device
struct TorchDevice {
  int8_t type, index;
};

// c10::cuda::CUDAStream
struct TorchStream {
  TorchDevice device;
  int64_t id;
};

// Returns whether torch exports what the others need.
bool follow_torch_streams();

// A stream of torch's pool is noted as permanent. A `device` of -1 is the current one.
Handle handle_of(const TorchStream& stream);
Handle current_stream(int device);
int torch_device();

// The current stream, with all that is queued on it so far. Null if the program has destroyed it.
const Order::Stream* follow_current_stream(int device);

}  // namespace tensorsan
