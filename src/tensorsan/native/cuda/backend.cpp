#include "backend.h"

#include <exception>
#include <utility>

#include "allocator.h"
#include "benchmarks.h"
#include "failures.h"
#include "faults.h"
#include "indices.h"
#include "races.h"
#include "report.h"
#include "scope.h"
#include "torch_streams.h"
#include "unwritten.h"

namespace tensorsan {
namespace {

// The running operator copies from a block with unwritten parts.
thread_local const Site* copying_unwritten;
// If it may convert, what it copies from.
thread_local struct {
  std::weak_ptr<Block> block;
  View view;
  Handle stream;
} converted;

thread_local int last_device = DEVICE_HOST;  // Of an operator.

struct Tensors {
  const DeviceCall& call;
  const Operand* begin() const { return call.operands; }
  const Operand* end() const { return call.operands + call.operand_count; }
};

void note_what_is_not_watched(int device) {
  static bool seen[kMaxDevices];
  if (std::exchange(seen[device], true)) return;
  if (!allocator_is_wrapped()) unchecked("CUDA tensors", "the program has replaced torch's caching allocator");
}

// A tensor made by from_blob may outlive its block, or claim more than the block has.
bool check_storage(const Block& block, const Operand& tensor) {
  const Range range = range_of(tensor.view);
  if (block.live() && block.data.covers(range)) return true;
  report(Severity::kError, block.live() ? "cuda-overrun" : "cuda-freed", nullptr, [&](Fields& f) {
    f.block("block", &block).range("range", {block.data.end, range.end}).number("writes", use_writes(tensor.use));
  });
  return false;
}

void follow_unwritten(const DeviceCall& call, Block& block, const Operand& tensor, Handle stream) {
  const Use use = tensor.use;
  const bool is_added_to = use == USE_ACCUMULATE && call.adds;
  if (use == USE_READ || use == USE_UPDATE || is_added_to)
    check_written(block, tensor.view, stream, call.site, is_added_to);
  if (use == USE_MOVE || use == USE_SELECT) copying_unwritten = block.unwritten_from;
  if (use == USE_OVERWRITE && view_is_solid(&tensor.view) && range_of(tensor.view).covers(block.data))
    block.unwritten_from = nullptr;
}

void use_tensor(const DeviceCall& call, const Operand& tensor, Handle handle) {
  Order::Stream& stream = stream_of(tensor.device, handle);
  const BlockPtr block = block_at(address_of(tensor.view.base));
  if (!block || !check_storage(*block, tensor)) return;
  const bool writes = use_writes(tensor.use);
  order_after_fill(*block, stream);
  if (writes) Scope::allow_write(block.get(), tensor.view);
  if (!state.captures && tensor.use != USE_UNKNOWN)
    check_use(*block,
              {state.order.submit(stream),
               range_of(tensor.view),
               view_is_solid(&tensor.view),
               writes,
               {call.site, call.name},
               nullptr},
              nullptr);
  if (block->unwritten_from && call.converts && tensor.use == USE_MOVE) converted = {block, tensor.view, handle};
  if (block->unwritten_from) follow_unwritten(call, *block, tensor, handle);
}

// Such as a collective, which waits for its peers.
void note_if_open_ended(const DeviceCall& call) {
  if (!strncmp(call.name, "aten::", 6)) return;
  const StateLock lock;
  note_open_ended_work();
}

void operator_start(const DeviceCall* call) {
  report_bad_indices();
  note_activity();
  note_if_open_ended(*call);
  copying_unwritten = nullptr;
  converted.block.reset();
  int device = DEVICE_HOST;
  Handle stream = nullptr;
  for (const Operand& tensor : Tensors{*call}) {
    if (tensor.device == DEVICE_HOST || tensor.use == USE_METADATA || tensor.condition == OPERAND_MISFIT ||
        !view_numel(&tensor.view))
      continue;
    if (device == DEVICE_HOST) report_ignored_failures();
    if (tensor.device != device) stream = current_stream(last_device = device = tensor.device);
    const StateLock lock;
    use_tensor(*call, tensor, stream);
  }
  if (device == DEVICE_HOST) return;
  const StateLock lock;
  note_what_is_not_watched(device);
  check_indices(*call);
}

void carry_unwritten(const DeviceCall& call, const Operand& result) {
  const BlockPtr source = std::exchange(converted.block, {}).lock();
  const View& view = result.view;
  if (!source || source->device != result.device || view.dtype == converted.view.dtype || view.dtype->itemsize == 1 ||
      !view_is_contiguous(&view) || view_numel(&view) != view_numel(&converted.view))
    return;
  const Range run = find_unwritten_run(*source, converted.view, converted.stream, call.site);
  fill_unwritten_run(view, run, converted.stream, result.device);
}

void note_result(const DeviceCall& call, const Operand& tensor) {
  const StateLock lock;
  Block* block = block_at(address_of(tensor.view.base)).get();
  if (!block || !block->live()) return;
  if (copying_unwritten && !block->unwritten_from) block->unwritten_from = copying_unwritten;
  carry_unwritten(call, tensor);
  if (std::exchange(block->returned, true) || !block->data.covers(range_of(tensor.view))) return;
  if (dense_bytes(tensor.view) == block->data.bytes()) block->whole = tensor.view;
  if (call.is_empty && call.is_own && block->made.site == call.site) {
    fill_unwritten(*block, call.site);
    if (Scope::own()) wait_for_fill(*block);
  } else if (!call.is_empty && !state.captures && block->made.site == call.site) {
    check_reuse(*block, *block->stream, true);
    note_use(*block, {block->birth, range_of(tensor.view), true, true, {call.site, call.name}, nullptr});
  }
}

void operator_end(const DeviceCall* call) {
  for (const Operand& tensor : Tensors{*call}) {
    if (tensor.condition == OPERAND_MISFIT) continue;
    if (tensor.device != DEVICE_HOST) {
      last_device = tensor.device;
      note_result(*call, tensor);
    } else if (copying_unwritten)
      core->mark_unwritten_on_host(&tensor.view, kUnwritten, copying_unwritten);
  }
  copying_unwritten = nullptr;
  if (last_device != DEVICE_HOST && has_other_streams()) follow_current_stream(last_device);
  note_if_open_ended(*call);
  report_bad_indices();
}

bool foreign_start(const void* key, const DeviceCall* call) {
  return !core->in_torch_kernel() && Scope::open(key, call)->has_blocks();
}
void foreign_prepare() { Scope::own()->start(); }
bool foreign_is_watched() { return Scope::own() && !Scope::own()->is_idle(); }
bool is_unwinding() { return std::uncaught_exceptions(); }

void foreign_end(const void* key, const DeviceOutcome* outcome) {
  // Calls above this one were abandoned, as when a greenlet switches.
  for (bool found = false; !found && Scope::is_open(key);) {
    Scope* scope = Scope::own();
    if ((found = scope->key() == key)) scope->finish();
    if (found) judge_failures_of_call(*outcome);
    scope->close();
  }
}

void escaped(const View* view, Escape, ::Place place) {
  const StateLock lock;
  const BlockPtr block = block_at(address_of(view->base));
  if (!block || !block->live()) return;
  wait_for_fill(*block);
  expose(block, view->dtype && block->data.covers(range_of(*view)) ? *view : View{}, {place.site, place.call});
  if (!view->dtype) block->exposures_forgotten = true;  // The address stands for all of the storage.
}

bool wait(int device) {
  if (is_hands_off()) return false;
  const Turn turn;
  const bool is_idle = turn && wait_for_device(device, follow_current_stream(device));
  if (!is_idle && state.may_wait()) unchecked("some changes to CUDA tensors that autograd saved", kOtherWork);
  return is_idle;
}

uint64_t digest(const View* view) {
  const StateLock lock;
  const BlockPtr block = block_at(address_of(view->base));
  if (!block || !block->data.covers(range_of(*view))) return 0;
  Batch batch(block->device);
  batch.add(kernels::kDigest, bytes_of(*view));
  return batch.run() ? batch[0].sum : 0;
}

DeviceMark mark_of(const void* storage) {
  const StateLock lock;
  const BlockPtr& block = block_at(address_of(storage));
  return block && block->live() && !block->shared ? block->mark : DeviceMark{};
}

// What a graph computes depends on what its inputs hold when it is replayed.
void set_mark(const void* storage, DeviceMark mark) {
  const StateLock lock;
  if (const BlockPtr& block = block_at(address_of(storage))) block->mark = state.captures ? DeviceMark{} : mark;
}

}  // namespace

const DeviceBackend backend = {
    operator_start,     operator_end, note_activity, foreign_start, foreign_prepare, foreign_end,
    foreign_is_watched, has_failures, is_unwinding,  escaped,       digest,          wait,
    take_unwritten,     mark_of,      set_mark};

void finish() {
  report_ignored_failures(true);
  wait_for_index_checks();
}

}  // namespace tensorsan
