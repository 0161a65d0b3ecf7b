// The hooks of the functions that copy and fill memory. One that is not "Async" has no stream, which is then unread.
#pragma once

#include "cuda/driver/copy_types.h"
#include "cuda/intercept/hook.h"

namespace tensorsan {

Status runtime_copy(const Call& call, Address to, Address from, size_t bytes, int kind, Handle stream);
Status driver_copy(const Call& call, Address to, Address from, size_t bytes, Handle stream);
Status peer_copy(const Call& call, Address to, Opaque to_device, Address from, Opaque from_device, size_t bytes,
                 Handle stream);
Status copy_to_symbol(const Call& call, Opaque symbol, Address from, size_t bytes, size_t offset, int kind,
                      Handle stream);
Status copy_from_symbol(const Call& call, Address to, Opaque symbol, size_t bytes, size_t offset, int kind,
                        Handle stream);

Status runtime_copy_2d(const Call& call, Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
                       size_t height, int kind, Handle stream);
Status runtime_copy_3d(const Call& call, const RuntimeCopy3D* copy, Handle stream);
Status runtime_peer_copy_3d(const Call& call, const RuntimePeerCopy3D* copy, Handle stream);
Status driver_copy_2d(const Call& call, const DriverCopy2D* copy, Handle stream);
Status driver_copy_3d(const Call& call, const DriverCopy3D* copy, Handle stream);

// CUDA 12 has one more argument before the stream.
Status batch_copy(const Call& call, const Address* to, const Address* from, const size_t* bytes, size_t count,
                  const BatchAttributes* attributes, Opaque starts, size_t attribute_count, Opaque a, Opaque b);
Status batch_copy_3d(const Call& call, size_t count, const BatchCopy3D* copies, Opaque a, Opaque b, Opaque c);

// To and from CUDA arrays, whose own memory has no address.
Status copy_to_array_2d(const Call& call, Handle array, size_t x, size_t y, Address from, size_t pitch, size_t width,
                        size_t height, int kind, Handle stream);
Status copy_from_array_2d(const Call& call, Address to, size_t pitch, Handle array, size_t x, size_t y, size_t width,
                          size_t height, int kind, Handle stream);
Status runtime_copy_to_array(const Call& call, Handle array, size_t x, size_t y, Address from, size_t bytes, int kind,
                             Handle stream);
Status runtime_copy_from_array(const Call& call, Address to, Handle array, size_t x, size_t y, size_t bytes, int kind,
                               Handle stream);
Status driver_copy_to_array(const Call& call, Handle array, size_t offset, Address from, size_t bytes, Handle stream);
Status driver_copy_from_array(const Call& call, Address to, Handle array, size_t offset, size_t bytes, Handle stream);

// For elements of 1, 2 and 4 bytes.
template <size_t kUnit>
Status fill(const Call& call, Address to, unsigned value, size_t count, Handle stream);
template <size_t kUnit>
Status fill_2d(const Call& call, Address to, size_t pitch, unsigned value, size_t width, size_t height, Handle stream);
Status fill_3d(const Call& call, Pitched to, int value, Size3 size, Handle stream);

}  // namespace tensorsan
