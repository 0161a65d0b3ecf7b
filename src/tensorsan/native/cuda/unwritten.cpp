#include "unwritten.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "benchmarks.h"

namespace tensorsan {
namespace {

constexpr uint64_t kFirstScans = 8;
constexpr size_t kSmallView = 1 << 16;

thread_local std::optional<DeviceUninitialized> last_found;

struct Scans : std::map<std::tuple<const Site*, const Site*, const Site*>, uint64_t> {};
// Lines whose `empty` tensors have their address taken, which waits for the pattern anyway.
struct ExposedOrigins : std::set<const Site*> {};

void skip(const char* why) { core->unchecked("some uses of unwritten CUDA memory", why); }

// Each search makes the host wait, so each path through the program gets its first few and then ever fewer.
bool is_wait_due(const Site* origin, const Site* writer, const Site* reader) {
  const uint64_t count = ++immortal<Scans>()[{origin, writer, reader}];
  if (count <= kFirstScans || !(count & (count - 1))) return true;
  skip("each search waits, so a line gets 8 and then ever fewer");
  return false;
}

bool has_caught_up(const Order::Stream& stream) {
  note_queued(stream);
  const Status status = wait_for_stream(stream);
  if (status && !is_sticky(status)) skip(kOtherWork);
  return !status;
}

// Waits for the work before an operator, if a search is due.
bool may_search(const Block& block, Handle stream, const Site* reader) {
  return state.may_wait() && !is_hands_off() && is_wait_due(block.unwritten_from, block.partly_written, reader) &&
         has_caught_up(stream_of(block.device, stream));
}

// Other streams will wait for the pattern, so it must not stand behind work that is waiting for them.
bool may_fill(const Block& block, const Site* origin) {
  if (!state.may_wait() || is_hands_off() || block.may_be_in_others_use() || is_capturing(block.stream->handle))
    return false;
  note_queued(*block.stream);
  if (all_work_will_end() || !query_stream(*block.stream)) return true;
  const bool is_due =
      core->in_foreign_call() || immortal<ExposedOrigins>().count(origin) || is_wait_due(origin, nullptr, nullptr);
  return is_due && has_caught_up(*block.stream);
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
  return batch.add(kernels::kFindNear, are_counters ? words_of(view) : elements_of({}), kUnwrittenPattern);
}

bool is_most(const Job& search) { return 2 * search.sum > search.elements.count; }

// Among many random integers, the pattern turns up by chance.
bool is_evidence(const Job& search, const View& view) {
  const bool is_rare = view.dtype->float_size || search.elements.unit == 8 || search.elements.count <= kSmallView;
  return search.sum > (is_rare ? 0 : 1 + (search.elements.count >> 26));
}

void note_found(const Block& block, const View& view, Address first, size_t elements, const Block* output) {
  last_found = {view,
                block.device,
                reinterpret_cast<const char*>(first),
                elements,
                block.unwritten_from,
                block.partly_written,
                output ? reinterpret_cast<const void*>(output->data.start) : nullptr};
}

}  // namespace

void fill_unwritten(Block& block, const Site* origin) {
  const OnDevice context(block.device);
  Order::Stream& stream = *block.stream;
  if (!origin || block.data.bytes() < 4 || !may_fill(block, origin)) return;
  const auto fill = std::make_shared<Event>();
  // Without an event that this stream takes, nothing could be ordered after the pattern.
  if (fill->record(stream.handle) ||
      driver.cuMemsetD32Async(block.data.start, kUnwritten, block.data.bytes() / 4, stream.handle))
    return;
  fill->record(stream.handle);
  note_queued(stream);
  block.unwritten_from = origin;
  block.filled = fill;
}

void order_after_fill(Block& block, Order::Stream& stream) {
  if (!block.filled || block.stream == &stream) return;
  const OnDevice context(stream.device);
  if (is_capturing(stream.handle)) return;
  if (block.filled->query())
    block.filled->hold_back(stream.handle);
  else
    block.filled.reset();
}

void wait_for_fill(Block& block) {
  const std::shared_ptr<Event> fill = block.filled;
  if (!fill || state.context_lost) return;
  immortal<ExposedOrigins>().insert(block.unwritten_from);
  const OnDevice context(block.device);
  if (!poll(kLongDeadline, [&] { return fill->query(); })) block.filled.reset();
}

bool take_unwritten(DeviceUninitialized* taken) {
  if (!last_found) return false;
  *taken = *std::exchange(last_found, std::nullopt);
  return true;
}

void check_written(Block& block, const View& view, Handle stream, const Site* site, bool only_if_all) {
  if (!may_search(block, stream, site)) return;
  Batch batch(block.device);
  batch.add(kernels::kFindSame, words_of(view), kUnwrittenPattern);
  batch.add(kernels::kFindSame, words_of(block), kUnwrittenPattern);
  const size_t counters = search_counters(batch, view);
  if (!batch.run()) return;
  const Job& found = batch[is_most(batch[counters]) ? counters : 0];
  const bool is_fault = is_evidence(found, view) && (!only_if_all || found.sum == found.elements.count);
  if (is_fault) note_found(block, view, found.first, found.sum * found.elements.unit / view.dtype->itemsize, nullptr);
  if (!batch[1].sum && !is_fault) block.unwritten_from = nullptr;
}

Range find_unwritten_run(const Block& block, const View& view, Handle stream, const Site* site) {
  if (!view_is_contiguous(&view) || !may_search(block, stream, site)) return {};
  Batch batch(block.device);
  batch.add(kernels::kFindSame, words_of(view), kUnwrittenPattern);
  if (!batch.run()) return {};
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

void follow_unwritten_inputs(const Launch& launch) {
  std::vector<const Pointer*> inputs, outputs;
  for (const Pointer& pointer : launch.pointers) {
    if (!pointer.view || !pointer.is_live() || pointer.view->dtype->float_size < 2 ||
        pointer.block->device != launch.device)
      continue;
    if (pointer.writes) outputs.push_back(&pointer);
    if (!pointer.writes && pointer.block->unwritten_from) inputs.push_back(&pointer);
  }
  if (launch.kind != Launch::kKernel || inputs.empty() || outputs.empty()) return;
  const Block& first = *inputs[0]->block;
  if (!is_wait_due(first.unwritten_from, first.partly_written, current_place().site)) return;
  Batch batch(launch.device);
  for (const Pointer* input : inputs) batch.add(kernels::kFindSame, words_of(*input->view), kUnwrittenPattern);
  for (const Pointer* output : outputs) {
    batch.add(kernels::kFindBits, words_of(*output->view), huge_bits(*output->view->dtype));
    batch.add(kernels::kFindSame, words_of(*output->view), kUnwrittenPattern);  // Only copied, or left alone.
  }
  if (!batch.run()) return;
  for (size_t in = 0; in < inputs.size(); ++in)
    for (size_t out = 0, job = inputs.size(); out < outputs.size(); ++out, job += 2)
      if (is_evidence(batch[in], *inputs[in]->view) && batch[job].sum > batch[job + 1].sum)
        return note_found(*inputs[in]->block, *inputs[in]->view, batch[in].first, 0, outputs[out]->block.get());
}

void note_filled_by_call(int device, const std::vector<BlockPtr>& blocks, const Site* site) {
  Batch batch(device);
  std::vector<Block*> marked;
  for (const BlockPtr& block : blocks) {
    if (!block->unwritten_from || !block->live() || block->device != device ||
        std::count(marked.begin(), marked.end(), block.get()))
      continue;
    batch.add(kernels::kFindSame, words_of(*block), kUnwrittenPattern);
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
