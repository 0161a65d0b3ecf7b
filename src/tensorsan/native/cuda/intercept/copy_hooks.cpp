#include "cuda/intercept/copy_hooks.h"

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
std::optional<Memory> memory_of(Address address) {
  return !address || state.captures ? std::nullopt : std::optional(memory_at(address));
}

class Transfer {
 public:
  Transfer(const Call& call, Handle stream)
      : call_(call), launch_(call.launch(Launch::kCopy, call.original.is_async ? stream : nullptr)) {}

  Transfer& add(Side to, Side from, Size3 size) {
    if (!size.x || !size.y || !size.z) return *this;
    add_side(to, size, true);
    add_side(from, size, false);
    to_ = to.start;
    from_ = from.start;
    return *this;
  }

  // Calls the function with these arguments. What it waits for is as in CUDA's "API synchronization behavior".
  template <class... Arguments>
  Status run(Arguments... arguments) {
    const auto perform = [&] { return call_.original(arguments...); };
    if (launch_.device < 0 || launch_.pointers.empty()) return perform();
    const bool blocks = !call_.original.is_async;
    // This one does not make the host wait, but all work on both devices comes either before it or after it.
    if (blocks && strstr(launch_.name, "Peer")) return between_all_work([&] { return watch_launch(launch_, perform); });
    // Pageable memory is staged after a wait for the stream. The call then returns, with the copy under way.
    if (blocks && memory_of(from_) == Memory::kPageable) note_copy(call_, kSuccess, launch_.stream, true);
    const Status status = watch_launch(launch_, perform);
    const std::optional<Memory> to = memory_of(to_);
    const bool is_done =
        to == Memory::kPageable || (blocks && (to == Memory::kPinned || memory_of(from_) == Memory::kPinned));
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
  if (!copy) return call.original(copy, stream);
  return Transfer(call, stream).add(side_of(copy->to), side_of(copy->from), copy->size).run(copy, stream);
}

// The runtime's functions kept their names when they lost that argument.
bool has_failure_index(const Hook& hook) {
  int version = 0;
  return hook.in_runtime ? !runtime.cudaRuntimeGetVersion(&version) && version < 13000 : !strstr(hook.name, "_v2");
}

}  // namespace

Status runtime_copy(const Call& call, Address to, Address from, size_t bytes, int kind, Handle stream) {
  return Transfer(call, stream).add({to}, {from}, flat(bytes)).run(to, from, bytes, kind, stream);
}

Status driver_copy(const Call& call, Address to, Address from, size_t bytes, Handle stream) {
  return Transfer(call, stream).add({to}, {from}, flat(bytes)).run(to, from, bytes, stream);
}

Status peer_copy(const Call& call, Address to, Opaque to_device, Address from, Opaque from_device, size_t bytes,
                 Handle stream) {
  return Transfer(call, stream).add({to}, {from}, flat(bytes)).run(to, to_device, from, from_device, bytes, stream);
}

Status copy_to_symbol(const Call& call, Opaque symbol, Address from, size_t bytes, size_t offset, int kind,
                      Handle stream) {
  state.kernels_keep_state = true;
  return Transfer(call, stream).add({}, {from}, flat(bytes)).run(symbol, from, bytes, offset, kind, stream);
}

Status copy_from_symbol(const Call& call, Address to, Opaque symbol, size_t bytes, size_t offset, int kind,
                        Handle stream) {
  state.kernels_keep_state = true;
  return Transfer(call, stream).add({to}, {}, flat(bytes)).run(to, symbol, bytes, offset, kind, stream);
}

Status runtime_copy_2d(const Call& call, Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
                       size_t height, int kind, Handle stream) {
  return Transfer(call, stream)
      .add({to, to_pitch}, {from, from_pitch}, {width, height, 1})
      .run(to, to_pitch, from, from_pitch, width, height, kind, stream);
}

Status runtime_copy_3d(const Call& call, const RuntimeCopy3D* copy, Handle stream) {
  return copy_3d(call, copy, stream);
}
Status driver_copy_3d(const Call& call, const DriverCopy3D* copy, Handle stream) { return copy_3d(call, copy, stream); }

Status runtime_peer_copy_3d(const Call& call, const RuntimePeerCopy3D* copy, Handle stream) {
  return copy_3d(call, copy, stream);
}

Status driver_copy_2d(const Call& call, const DriverCopy2D* copy, Handle stream) {
  if (!copy) return call.original(copy, stream);
  return Transfer(call, stream)
      .add(side_of(copy->to), side_of(copy->from), {copy->width, copy->height, 1})
      .run(copy, stream);
}

// If a source is not read in the stream's order, it is not known when it is read. So it is left out.
Status batch_copy(const Call& call, const Address* to, const Address* from, const size_t* bytes, size_t count,
                  const BatchAttributes* attributes, Opaque starts, size_t attribute_count, Opaque a, Opaque b) {
  const auto is_in_order = [](const BatchAttributes& some) { return some.source_order == kReadsInStreamOrder; };
  const bool in_order = attributes && std::all_of(attributes, attributes + attribute_count, is_in_order);
  Transfer transfer(call, has_failure_index(call.original) ? b : a);
  for (size_t i = 0; to && from && bytes && i < count; ++i)
    transfer.add({to[i]}, {in_order ? from[i] : 0}, flat(bytes[i]));
  return transfer.run(to, from, bytes, count, attributes, starts, attribute_count, a, b);
}

Status batch_copy_3d(const Call& call, size_t count, const BatchCopy3D* copies, Opaque a, Opaque b, Opaque c) {
  Transfer transfer(call, has_failure_index(call.original) ? c : b);
  for (const BatchCopy3D* copy = copies; copies && copy < copies + count; ++copy) {
    // With an array, the pitch is in its elements too, so only the first row is known.
    const bool has_array = copy->to.type != BatchSide::kPointer || copy->from.type != BatchSide::kPointer;
    const Size3 size = has_array && copy->size.y && copy->size.z ? flat(copy->size.x) : copy->size;
    const bool in_order = copy->source_order == kReadsInStreamOrder;
    transfer.add(side_of(copy->to, size), in_order ? side_of(copy->from, size) : Side{}, size);
  }
  return transfer.run(count, copies, a, b, c);
}

Status copy_to_array_2d(const Call& call, Handle array, size_t x, size_t y, Address from, size_t pitch, size_t width,
                        size_t height, int kind, Handle stream) {
  return Transfer(call, stream)
      .add({}, {from, pitch}, {width, height, 1})
      .run(array, x, y, from, pitch, width, height, kind, stream);
}

Status copy_from_array_2d(const Call& call, Address to, size_t pitch, Handle array, size_t x, size_t y, size_t width,
                          size_t height, int kind, Handle stream) {
  return Transfer(call, stream)
      .add({to, pitch}, {}, {width, height, 1})
      .run(to, pitch, array, x, y, width, height, kind, stream);
}

Status runtime_copy_to_array(const Call& call, Handle array, size_t x, size_t y, Address from, size_t bytes, int kind,
                             Handle stream) {
  return Transfer(call, stream).add({}, {from}, flat(bytes)).run(array, x, y, from, bytes, kind, stream);
}

Status runtime_copy_from_array(const Call& call, Address to, Handle array, size_t x, size_t y, size_t bytes, int kind,
                               Handle stream) {
  return Transfer(call, stream).add({to}, {}, flat(bytes)).run(to, array, x, y, bytes, kind, stream);
}

Status driver_copy_to_array(const Call& call, Handle array, size_t offset, Address from, size_t bytes, Handle stream) {
  return Transfer(call, stream).add({}, {from}, flat(bytes)).run(array, offset, from, bytes, stream);
}

Status driver_copy_from_array(const Call& call, Address to, Handle array, size_t offset, size_t bytes, Handle stream) {
  return Transfer(call, stream).add({to}, {}, flat(bytes)).run(to, array, offset, bytes, stream);
}

template <size_t kUnit>
Status fill(const Call& call, Address to, unsigned value, size_t count, Handle stream) {
  return Transfer(call, stream).add({to}, {}, flat(count * kUnit)).run(to, value, count, stream);
}

template <size_t kUnit>
Status fill_2d(const Call& call, Address to, size_t pitch, unsigned value, size_t width, size_t height, Handle stream) {
  return Transfer(call, stream)
      .add({to, pitch}, {}, {width * kUnit, height, 1})
      .run(to, pitch, value, width, height, stream);
}

#define INSTANTIATE(unit)                                                     \
  template Status fill<unit>(const Call&, Address, unsigned, size_t, Handle); \
  template Status fill_2d<unit>(const Call&, Address, size_t, unsigned, size_t, size_t, Handle);
INSTANTIATE(1)
INSTANTIATE(2)
INSTANTIATE(4)

Status fill_3d(const Call& call, Pitched to, int value, Size3 size, Handle stream) {
  return Transfer(call, stream).add({to.start, to.pitch, to.height}, {}, size).run(to, value, size, stream);
}

}  // namespace tensorsan
