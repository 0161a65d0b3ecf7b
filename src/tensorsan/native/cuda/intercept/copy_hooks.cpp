// The hooks of the functions that copy and fill memory. One that is not "Async" has no stream, which is then unread.
#include "cuda/driver/copy_types.h"
#include "cuda/driver/libraries.h"
#include "cuda/intercept/order_hooks.h"

namespace tensorsan {
namespace {

// One end of a copy.
struct Side {
  Address start;                 // 0 in an array or a __device__ variable.
  size_t pitch = 0, height = 0;  // The bytes from row to row, and the rows from layer to layer.
};

// A side may have no address, and during a capture no copy runs.
std::optional<Residence> memory_of(Address address) {
  return !address || state.captures ? std::nullopt : std::optional(residence_of(address));
}

class Transfer {
 public:
  Transfer(const Call& call, Handle stream)
      : call_(call), launch_(call.launch(Launch::kCopy, call.hook.is_async ? stream : nullptr)) {}

  void add(Side to, Side from, Size3 size) {
    if (!size.x || !size.y || !size.z) return;
    add_side(to, size, true);
    add_side(from, size, false);
    to_ = to.start;
    from_ = from.start;
  }

  // What the call waits for is as in CUDA's "API synchronization behavior".
  Status run() {
    const Perform& perform = call_.perform;
    if (launch_.device < 0 || launch_.pointers.empty()) return perform();
    const bool blocks = !call_.hook.is_async;
    // This one does not make the host wait, but all work on both devices comes either before it or after it.
    if (blocks && strstr(launch_.name, "Peer")) return between_all_work([&] { return watch_launch(launch_, perform); });
    // Pageable memory is staged after a wait for the stream. The call then returns, with the copy under way.
    if (blocks && memory_of(from_) == Residence::kPageable) note_copy(call_, kSuccess, launch_.stream, true);
    const Status status = watch_launch(launch_, perform);
    const std::optional<Residence> to = memory_of(to_);
    const bool is_done =
        to == Residence::kPageable || (blocks && (to == Residence::kPinned || memory_of(from_) == Residence::kPinned));
    return note_copy(call_, status, launch_.stream, is_done);
  }

 private:
  // Of rows with gaps between them, which other work may use, the first and the last stand for all.
  void add_side(Side side, Size3 size, bool writes) {
    if (!side.start) return;
    const size_t last_row = ((size.z - 1) * side.height + size.y - 1) * side.pitch;
    const bool is_solid = last_row == (size.y * size.z - 1) * size.x;
    Pointer row = {side.start, Pointer::kParameter, !writes, 0, nullptr, is_solid ? last_row + size.x : size.x, writes};
    launch_.pointers.push_back(row);
    if (is_solid) return;
    row.block = locked([&] { return block_at(side.start); });
    if (!row.block) return;
    row.address += last_row;
    launch_.pointers.push_back(row);
  }

  const Call& call_;
  Launch launch_;
  Address to_ = 0, from_ = 0;
};

Status transfer(const Call& call, Side to, Side from, Size3 size, Handle stream) {
  Transfer single(call, stream);
  single.add(to, from, size);
  return single.run();
}

Size3 flat(size_t bytes) { return {bytes, 1, 1}; }

Side side_at(Address start, Size3 position, size_t pitch, size_t height) {
  return {start ? start + (position.z * height + position.y) * pitch + position.x : 0, pitch, height};
}

Address start_of(const DriverMemory& memory) {
  return memory.type == DriverMemory::kArray ? 0 : memory.type == DriverMemory::kHost ? memory.host : memory.device;
}

Side side_of(const DriverSide2D& side) { return side_at(start_of(side.memory), {side.x, side.y, 0}, side.pitch, 0); }
Side side_of(const DriverSide3D& side) {
  return side_at(start_of(side.memory), side.position, side.pitch, side.height);
}

// With an array on the other side, widths are in its elements. Taking them for bytes gives a part of each row.
Side side_of(const RuntimeSide& side) {
  return side_at(side.array ? 0 : side.memory.start, side.position, side.memory.pitch, side.memory.height);
}

Side side_of(const BatchSide& side, Size3 size) {
  if (side.type != BatchSide::kPointer) return {};
  return {side.start, side.row_length ? side.row_length : size.x, side.layer_height ? side.layer_height : size.y};
}

template <class Copy>
Status copy_3d(const Call& call, const Copy* copy, Handle stream) {
  return copy ? transfer(call, side_of(copy->to), side_of(copy->from), copy->size, stream) : call.perform();
}

// In CUDA 12 a batch has one more argument before its stream. The runtime's functions kept their names when they lost
// it.
bool has_failure_index(const Hook& hook) {
  int version = 0;
  return hook.in_runtime ? !runtime.cudaRuntimeGetVersion(&version) && version < 13000 : !strstr(hook.name, "_v2");
}

Status runtime_copy(const Call& call, Address to, Address from, size_t bytes, Opaque, Handle stream) {
  return transfer(call, {to}, {from}, flat(bytes), stream);
}

Status driver_copy(const Call& call, Address to, Address from, size_t bytes, Handle stream) {
  return transfer(call, {to}, {from}, flat(bytes), stream);
}

Status peer_copy(const Call& call, Address to, Opaque, Address from, Opaque, size_t bytes, Handle stream) {
  return transfer(call, {to}, {from}, flat(bytes), stream);
}

Status copy_to_symbol(const Call& call, Opaque, Address from, size_t bytes, Opaque, Opaque, Handle stream) {
  state.kernels_keep_state = true;
  return transfer(call, {}, {from}, flat(bytes), stream);
}

Status copy_from_symbol(const Call& call, Address to, Opaque, size_t bytes, Opaque, Opaque, Handle stream) {
  state.kernels_keep_state = true;
  return transfer(call, {to}, {}, flat(bytes), stream);
}

Status runtime_copy_2d(const Call& call, Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
                       size_t height, Opaque, Handle stream) {
  return transfer(call, {to, to_pitch}, {from, from_pitch}, {width, height, 1}, stream);
}

Status driver_copy_2d(const Call& call, const DriverCopy2D* copy, Handle stream) {
  if (!copy) return call.perform();
  return transfer(call, side_of(copy->to), side_of(copy->from), {copy->width, copy->height, 1}, stream);
}

// If a source is not read in the stream's order, it is not known when it is read. So it is left out.
Status batch_copy(const Call& call, const Address* to, const Address* from, const size_t* bytes, size_t count,
                  const BatchAttributes* attributes, Opaque, size_t attribute_count, Handle stream,
                  Handle older_stream) {
  const auto is_in_order = [](const BatchAttributes& some) { return some.source_order == kReadsInStreamOrder; };
  const bool in_order = attributes && std::all_of(attributes, attributes + attribute_count, is_in_order);
  Transfer batch(call, has_failure_index(call.hook) ? older_stream : stream);
  for (size_t i = 0; to && from && bytes && i < count; ++i)
    batch.add({to[i]}, {in_order ? from[i] : 0}, flat(bytes[i]));
  return batch.run();
}

Status batch_copy_3d(const Call& call, size_t count, const BatchCopy3D* copies, Opaque, Handle stream,
                     Handle older_stream) {
  Transfer batch(call, has_failure_index(call.hook) ? older_stream : stream);
  for (const BatchCopy3D* copy = copies; copies && copy < copies + count; ++copy) {
    // With an array, the pitch is in its elements too, so only the first row is known.
    const bool has_array = copy->to.type != BatchSide::kPointer || copy->from.type != BatchSide::kPointer;
    const Size3 size = has_array && copy->size.y && copy->size.z ? flat(copy->size.x) : copy->size;
    const bool in_order = copy->source_order == kReadsInStreamOrder;
    batch.add(side_of(copy->to, size), in_order ? side_of(copy->from, size) : Side{}, size);
  }
  return batch.run();
}

// A CUDA array's own memory has no address, so its handle and the position in it are not read.
Status copy_to_array_2d(const Call& call, Opaque, Opaque, Opaque, Address from, size_t pitch, size_t width,
                        size_t height, Opaque, Handle stream) {
  return transfer(call, {}, {from, pitch}, {width, height, 1}, stream);
}

Status copy_from_array_2d(const Call& call, Address to, size_t pitch, Opaque, Opaque, Opaque, size_t width,
                          size_t height, Opaque, Handle stream) {
  return transfer(call, {to, pitch}, {}, {width, height, 1}, stream);
}

Status runtime_copy_to_array(const Call& call, Opaque, Opaque, Opaque, Address from, size_t bytes, Opaque,
                             Handle stream) {
  return transfer(call, {}, {from}, flat(bytes), stream);
}

Status runtime_copy_from_array(const Call& call, Address to, Opaque, Opaque, Opaque, size_t bytes, Opaque,
                               Handle stream) {
  return transfer(call, {to}, {}, flat(bytes), stream);
}

Status driver_copy_to_array(const Call& call, Opaque, Opaque, Address from, size_t bytes, Handle stream) {
  return transfer(call, {}, {from}, flat(bytes), stream);
}

Status driver_copy_from_array(const Call& call, Address to, Opaque, Opaque, size_t bytes, Handle stream) {
  return transfer(call, {to}, {}, flat(bytes), stream);
}

// For elements of 1, 2 and 4 bytes.
template <size_t kUnit>
Status fill(const Call& call, Address to, Opaque, size_t count, Handle stream) {
  return transfer(call, {to}, {}, flat(count * kUnit), stream);
}

template <size_t kUnit>
Status fill_2d(const Call& call, Address to, size_t pitch, Opaque, size_t width, size_t height, Handle stream) {
  return transfer(call, {to, pitch}, {}, {width * kUnit, height, 1}, stream);
}

Status fill_3d(const Call& call, Pitched to, Opaque, Size3 size, Handle stream) {
  return transfer(call, {to.start, to.pitch, to.height}, {}, size, stream);
}

// As ASYNC, for a function that takes no stream.
#define BLOCKING(audience, name, ...) HOOK(audience, name, __VA_ARGS__), HOOK(audience, name "_ptds", __VA_ARGS__)
// A copy or a fill in both forms. Each may have a suffix for its version.
#define COPY(name, blocking_version, async_version, ...) \
  BLOCKING(kForeign, name blocking_version, __VA_ARGS__), ASYNC(kForeign, name "Async" async_version, __VA_ARGS__)

const HookTable kHooks = {
    COPY("cudaMemcpyToSymbol", "", "", copy_to_symbol),
    COPY("cudaMemcpyFromSymbol", "", "", copy_from_symbol),
    COPY("cudaMemcpy", "", "", runtime_copy),
    COPY("cudaMemcpyPeer", "", "", peer_copy),
    COPY("cudaMemcpy2D", "", "", runtime_copy_2d),
    COPY("cudaMemcpy3D", "", "", copy_3d<RuntimeCopy3D>),
    COPY("cudaMemcpy3DPeer", "", "", copy_3d<RuntimePeerCopy3D>),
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
    COPY("cuMemcpy3D", "_v2", "_v2", copy_3d<DriverCopy3D>),
    COPY("cuMemcpy3DPeer", "", "", copy_3d<DriverCopy3D>),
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
};

}  // namespace
}  // namespace tensorsan
