#include "cuda/detect/overreads.h"

#include "cuda/detect/redzones.h"
#include "cuda/detect/uninitialized.h"
#include "cuda/log/report.h"

namespace tensorsan {
namespace {

size_t search_patterns(Batch& batch, const Block& block) {
  return batch.add(kernels::kFindNear, words_of(block.data, 4), redzone_pattern(0, false));
}

size_t bytes_found(const Job& job) { return job.sum * job.elements.unit; }

}  // namespace

void Overreads::prepare(Batch& batch) {
  const auto is_ours = [&](const Pointer& p) { return p.is_live() && p.block->device == launch_.device; };
  if (!core->exact() || launch_.kind != Launch::kKernel || !all_of(launch_.pointers, is_ours)) return;
  for (const Pointer& pointer : launch_.pointers) jobs_.push_back(search_patterns(batch, *pointer.block));
}

void Overreads::take_baseline(const Batch& batch) {
  was_clean_ = !jobs_.empty() && none_of(jobs_, [&](size_t job) { return batch[job].sum; });
}

bool Overreads::report_source(Address found) const {
  uint32_t word;
  if (!download(launch_.device, &word, found, sizeof word)) return false;
  for (const Pointer& pointer : launch_.pointers) {
    const Block& block = *pointer.block;
    for (const bool is_after : {false, true}) {
      if (!is_painted_with(block, is_after, word)) continue;
      auto event =
          damage_event<CudaOverrunEvent>(block, is_after ? block.redzone_after() : block.redzone_before(), false);
      event.inferred = some_int(INFERENCE_PATTERN);
      report(CudaOverrunEvent_schema, event, &launch_);
      return true;
    }
  }
  return false;
}

bool Overreads::check() {
  if (!was_clean_) return false;
  Batch batch(launch_.device);
  size_t jobs = 0;
  for (const Pointer& pointer : launch_.pointers) {
    const DType* dtype = pointer.dtype();
    if (!pointer.is_live() || !dtype || dtype->float_size < 2) continue;
    const kernels::Elements words = words_of(pointer.block->data, std::max<uint32_t>(dtype->float_size, 4));
    search_patterns(batch, *pointer.block);
    batch.add(kernels::kFindSame, words, uninitialized::kWidePattern);
    jobs = batch.add(kernels::kFindBits, words, huge_bits(*dtype)) + 1;
  }
  if (!batch.run()) return false;
  // Packed bits in a float tensor may match by chance, but then other values are huge as well.
  for (size_t job = 0; job < jobs; job += 3)
    if (batch[job].sum && bytes_found(batch[job]) + bytes_found(batch[job + 1]) == bytes_found(batch[job + 2]) &&
        report_source(batch[job].first))
      return true;
  return false;
}

}  // namespace tensorsan
