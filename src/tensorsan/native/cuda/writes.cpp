#include "writes.h"

#include <algorithm>

namespace tensorsan {
namespace {

constexpr size_t kPieces = 32;

}  // namespace

void Writes::add(Batch& batch, Pointer& pointer, size_t pieces) {
  const Range all = pointer.view ? range_of(*pointer.view) : Range{pointer.address, pointer.block->data.end};
  const auto add_piece = [&](Range range, const kernels::Elements& elements) {
    pieces_.push_back({&pointer, range, elements, batch.add(kernels::kDigest, elements)});
  };
  if (pointer.view && !view_is_solid(&*pointer.view)) return add_piece(all, each_element(*pointer.view));
  const size_t grain = round_up((all.bytes() + pieces - 1) / pieces, 8);
  for (Address start = all.start; start < all.end; start += grain) {
    const Range range = {start, std::min<Address>(start + grain, all.end)};
    add_piece(range, elements_of(range));
  }
}

void Writes::prepare(Batch& batch) {
  // Where it writes matters only to another stream, and whether it does to memory that nothing has written yet.
  const bool has_streams = state.order.has_several_streams();
  const auto is_unwritten = [](const Pointer& pointer) { return pointer.block && pointer.block->unwritten_from; };
  if (launch_.kind != Launch::kKernel || core->light() ||
      !(has_streams || std::any_of(launch_.pointers.begin(), launch_.pointers.end(), is_unwritten)))
    return;
  for (Pointer& pointer : launch_.pointers)
    if (pointer.is_certain() && pointer.block->device == launch_.device) add(batch, pointer, has_streams ? kPieces : 1);
}

void Writes::take_baseline(const Batch& batch) {
  for (Piece& piece : pieces_) piece.digest = batch[piece.job].sum;
}

void Writes::search(Batch& batch) {
  const auto is_gone = [](const Piece& piece) { return piece.pointer->block->released; };
  pieces_.erase(std::remove_if(pieces_.begin(), pieces_.end(), is_gone), pieces_.end());
  for (Piece& piece : pieces_) piece.job = batch.add(kernels::kDigest, piece.elements);
}

void Writes::conclude(const Batch& batch) {
  Range run;
  for (const Piece& piece : pieces_) {
    Pointer& pointer = *piece.pointer;
    pointer.grain = std::max(pointer.grain, piece.range.bytes());
    if (batch[piece.job].sum == piece.digest) continue;
    run = {pointer.writes && run.end == piece.range.start ? run.start : piece.range.start, piece.range.end};
    if (run.bytes() > pointer.changed.bytes()) pointer.changed = run;
    pointer.written = {pointer.writes ? pointer.written.start : piece.range.start, piece.range.end};
    pointer.writes = true;
  }
}

}  // namespace tensorsan
