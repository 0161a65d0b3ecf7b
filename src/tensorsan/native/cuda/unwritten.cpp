#include "unwritten.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tensorsan {
namespace {

constexpr kernels::Word kPattern = kernels::Word{kUnwritten} << 32 | kUnwritten;
constexpr uint64_t kFirstScans = 8;
constexpr size_t kSmallView = 1 << 16;

thread_local std::optional<DeviceUnwritten> last_found;

struct Scans : std::map<std::tuple<const Site*, const Site*, const Site*>, uint64_t> {};

// Each search makes the host wait, so each path through the program gets its first few and then ever fewer.
bool is_scan_due(const Block& block, const Site* reader) {
  const uint64_t count = ++immortal<Scans>()[{block.unwritten_from, block.partly_written, reader}];
  if (count <= kFirstScans || !(count & (count - 1))) return true;
  core->unchecked("some uses of unwritten CUDA memory", "each search waits, so a line gets 8 and then ever fewer");
  return false;
}

// Narrow elements are judged by the word around them, so they must lie side by side.
kernels::Elements words_of(const View& view) {
  if (!view_is_solid(&view)) return view.dtype->itemsize >= 4 ? each_element(view) : elements_of({});
  const Range range = range_of(view);
  const uint32_t unit = view.dtype->itemsize >= 8 ? 8 : 4;
  return elements_of({round_up(range.start, unit), range.end / unit * unit}, unit);
}

kernels::Elements words_of(const Block& block) { return elements_of({block.data.start, block.data.end / 4 * 4}, 4); }

// Counting up from the pattern leaves integers near it. A few of those may be chance, but not most.
size_t search_counters(Batch& batch, const View& view) {
  const bool are_counters = view.dtype && view.dtype->is_index && view.dtype->itemsize >= 4;
  return batch.add(kernels::kFindNear, are_counters ? words_of(view) : elements_of({}), kPattern);
}

bool is_most(const Job& search) { return 2 * search.sum > search.elements.count; }

// Among many random integers, the pattern turns up by chance.
bool is_evidence(const Job& search, const View& view) {
  const bool is_rare = view.dtype->float_size || search.elements.unit == 8 || search.elements.count <= kSmallView;
  return search.sum > (is_rare ? 0 : 1 + (search.elements.count >> 26));
}

}  // namespace

void fill_unwritten(Block& block, Handle stream, const Site* origin) {
  const OnDevice context(block.device);
  if (!origin || block.data.bytes() < 4 ||
      driver.cuMemsetD32Async(block.data.start, kUnwritten, block.data.bytes() / 4, stream))
    return;
  block.unwritten_from = origin;
  block.filled = state.order.submit(stream_of(block.device, stream));
}

void order_after_fill(Block& block, Order::Stream& stream) {
  if (!block.filled || state.captures || state.order.precedes(*block.filled, stream)) return;
  const OnDevice context(block.device);
  Handle event;
  if (driver.cuEventCreate(&event, kEventDisableTiming)) return;
  driver.cuEventRecord(event, const_cast<Handle>(block.filled->stream->handle));
  driver.cuStreamWaitEvent(const_cast<Handle>(stream.handle), event, 0);
  driver.cuEventDestroy_v2(event);
}

void wait_for_fill(Block& block) {
  if (!block.filled || !state.may_wait()) return;
  const OnDevice context(block.device);
  driver.cuStreamSynchronize(const_cast<Handle>(block.filled->stream->handle));
  block.filled.reset();
}

bool take_unwritten(DeviceUnwritten* taken) {
  if (!last_found) return false;
  *taken = *std::exchange(last_found, std::nullopt);
  return true;
}

void report_unwritten(const Block& block, const View& view, Address first, size_t elements, const Launch* launch) {
  last_found = {
      view,    block.device, reinterpret_cast<const char*>(first), elements, block.unwritten_from, block.partly_written,
      nullptr, true};
  if (!launch) return;
  for (const Pointer& pointer : launch->pointers) {
    if (!pointer.block || !pointer.writes) continue;
    const void* storage = reinterpret_cast<const void*>(pointer.block->data.start);
    last_found->is_only_output &= !last_found->output || last_found->output == storage;
    last_found->output = storage;
  }
}

void check_written(Block& block, const View& view, Handle stream, const Site* site, bool only_if_all) {
  if (!state.may_wait() || !is_scan_due(block, site)) return;
  const OnDevice context(block.device);
  Batch batch(block.device);
  batch.add(kernels::kFindSame, words_of(view), kPattern);
  batch.add(kernels::kFindSame, words_of(block), kPattern);
  const size_t counters = search_counters(batch, view);
  if (driver.cuStreamSynchronize(stream) || !batch.run()) return;
  const Job& found = batch[is_most(batch[counters]) ? counters : 0];
  const bool is_fault = is_evidence(found, view) && (!only_if_all || found.sum == found.elements.count);
  if (is_fault)
    report_unwritten(block, view, found.first, found.sum * found.elements.unit / view.dtype->itemsize, nullptr);
  if (!batch[1].sum && !is_fault) block.unwritten_from = nullptr;
}

Range find_unwritten_run(const Block& block, const View& view, Handle stream, const Site* site) {
  if (!view_is_contiguous(&view) || !state.may_wait() || !is_scan_due(block, site)) return {};
  const OnDevice context(block.device);
  Batch batch(block.device);
  batch.add(kernels::kFindSame, words_of(view), kPattern);
  if (driver.cuStreamSynchronize(stream) || !batch.run()) return {};
  const Job& found = batch[0];
  const size_t unit = found.elements.unit, itemsize = view.dtype->itemsize;
  // One word could be data that matches by chance, and data must never be changed.
  if (found.sum * unit < 8) return {};
  const size_t bytes = found.last + unit - found.first == found.sum * unit ? found.sum * unit : unit;
  const size_t offset = found.first - address_of(view.data);
  return {offset / itemsize, (offset + bytes) / itemsize};
}

void fill_unwritten_run(const View& view, Range run, Handle stream, int device) {
  const Address start = round_up(address_of(view.data) + run.start * view.dtype->itemsize, 4);
  const Address end = (address_of(view.data) + run.end * view.dtype->itemsize) / 4 * 4;
  const OnDevice context(device);
  if (start < end) driver.cuMemsetD32Async(start, kUnwritten, (end - start) / 4, stream);
}

bool has_unwritten(const Block& block, const View& view) {
  Batch batch(block.device);
  batch.add(kernels::kFindSame, words_of(view), kPattern);
  return batch.run() && is_evidence(batch[0], view);
}

void note_filled_by_call(int device, const std::vector<BlockPtr>& blocks, const Site* site) {
  Batch batch(device);
  std::vector<Block*> marked;
  for (const BlockPtr& block : blocks) {
    if (!block->unwritten_from || !block->live() || block->device != device ||
        std::count(marked.begin(), marked.end(), block.get()))
      continue;
    batch.add(kernels::kFindSame, words_of(*block), kPattern);
    search_counters(batch, block->whole);
    marked.push_back(block.get());
  }
  if (!batch.run()) return;
  for (size_t i = 0; i < marked.size(); ++i) {
    const Job &untouched = batch[2 * i], &counted = batch[2 * i + 1];
    if (!untouched.sum && !is_most(counted)) marked[i]->unwritten_from = nullptr;
    if (untouched.sum < untouched.elements.count && !marked[i]->partly_written) marked[i]->partly_written = site;
  }
}

void spread_unwritten(const Launch& launch) {
  const auto is_source = [](const Pointer& pointer) {
    return pointer.block && pointer.block->unwritten_from && !pointer.writes;
  };
  const auto source = std::find_if(launch.pointers.begin(), launch.pointers.end(), is_source);
  if (source == launch.pointers.end()) return;
  for (const Pointer& pointer : launch.pointers)
    if (pointer.block && !pointer.block->unwritten_from) pointer.block->unwritten_from = source->block->unwritten_from;
}

}  // namespace tensorsan
