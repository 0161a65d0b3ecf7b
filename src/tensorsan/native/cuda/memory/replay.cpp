#include "cuda/memory/replay.h"

#include <algorithm>

#include "cuda/memory/scanner.h"

namespace tensorsan {
namespace {

constexpr size_t kMargin = MIB, kLargestReplay = 256 * MIB, kAddressesTried = 256;
constexpr size_t kTensorMapBytes = 128;  // sizeof(CUtensorMap)

bool holds_addresses(const Replay::Image& image) {
  size_t tried = 0;
  for (Address at = image.block->data.start; at + 8 <= image.block->data.end && tried < kAddressesTried; at += 8) {
    Address word;
    memcpy(&word, image.at(at), sizeof word);
    if (!(word >> 40) || word >> 48) continue;
    if (block_at(word) || is_known_to_cuda(word)) return true;
    ++tried;
  }
  return false;
}

}  // namespace

Replay::Replay(const Launch& launch, const char* purpose) : launch_(launch) {
  const char* obstacle = copy_blocks();
  if (!obstacle) return;
  originals_.clear();
  unchecked(std::string(purpose) + " for some kernels",
            std::string("they could not be run again on copies: ") + obstacle);
}

const char* Replay::copy_blocks() {
  if (!launch_.ordinary) return "the launch is cooperative or has attributes";
  if (state.kernels_keep_state) return "the program uses __device__ or __constant__ variables";
  // Its address is encoded, so it could not be pointed at a copy.
  if (any_of(launch_.parameters, [](const Parameter& parameter) { return parameter.size >= kTensorMapBytes; }))
    return "an argument could hold a TMA descriptor";
  size_t total = 0;
  for (const Pointer& pointer : launch_.pointers) {
    const Block* block = pointer.block.get();
    if (!block || !block->live() || block->device != launch_.device)
      return "an argument is not one of torch's blocks on that GPU";
    if (pointer.holder == Pointer::kTable) return "an argument holds further addresses";
    if (any_of(originals_, [&](const Image& image) { return image.block == block; })) continue;
    size_t margin = kMargin;  // With room for an expanded view that is taken for dense.
    for (const Pointer& other : launch_.pointers)
      if (other.block.get() == block && other.view && !is_dense(*other.view))
        margin = std::max(margin, kMargin + round_up(dense_bytes(*other.view), kRounding));
    const size_t bytes = block->data.bytes() + 2 * margin;
    if ((total += bytes) > kLargestReplay) return "their arguments are over 256 MiB";
    originals_.push_back({block, margin, std::vector<char>(bytes)});
    copies_.emplace_back(launch_.device, bytes + kRounding);
    Image& image = originals_.back();
    if (!copies_.back().start() ||
        !download(launch_.device, image.at(block->data.start), block->data.start, block->data.bytes()))
      return "the GPU has no memory to spare";
    if (holds_addresses(image)) return "an argument holds further addresses";
  }
  return nullptr;
}

Replay::Images Replay::run(Images images) {
  const int device = launch_.device;
  // A copy is aligned as its block is.
  const auto place_of = [&](size_t i) { return copies_[i].start() + images[i].block->data.start % kRounding; };
  std::vector<char> packed = launch_.packed;
  for (size_t i = 0; i < images.size(); ++i) {
    if (!upload(device, place_of(i), images[i].bytes.data(), images[i].bytes.size())) return {};
    for (const Pointer& pointer : launch_.pointers) {
      const Address moved = pointer.address - images[i].range().start + place_of(i);
      if (pointer.block.get() == images[i].block) memcpy(&packed[pointer.offset], &moved, sizeof moved);
    }
  }
  std::vector<void*> values;
  for (const Parameter& parameter : launch_.parameters) values.push_back(&packed[parameter.offset]);
  const auto launch = [&](Handle stream) {
    const Dim3 grid = launch_.grid, block = launch_.block;
    return driver.cuLaunchKernel(launch_.function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                 launch_.shared_bytes, stream, values.data(), nullptr);
  };
  if (!run_on_own_stream(device, launch)) return {};  // A fault stays, so the real launch meets it next.
  for (size_t i = 0; i < images.size(); ++i)
    if (!download(device, images[i].bytes.data(), place_of(i), images[i].bytes.size())) return {};
  return images;
}

}  // namespace tensorsan
