#include "cuda/detect/margins.h"

#include <cmath>

#include "cuda/log/report.h"
#include "cuda/memory/elements.h"
#include "cuda/memory/replay.h"

namespace tensorsan {
namespace {

using Images = Replay::Images;

const DType* dtype_of(const Launch& launch, const Block* block) {
  for (const Pointer& pointer : launch.pointers)
    if (pointer.block.get() == block && pointer.view) return pointer.view->dtype;
  return block->allocation.dtype;
}

double float_at(const char* at, const DType& dtype) {
  uint64_t bits = 0;
  memcpy(&bits, at, dtype.float_size);
  if (is_half(dtype)) {
    const int exponent = bits >> 10 & 31;
    const double size =
        exponent == 31 ? NAN : std::ldexp((bits & 1023) + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
  }
  if (dtype.float_size == 2) bits <<= 16;
  double wide;
  float narrow;
  memcpy(&wide, &bits, sizeof wide);
  memcpy(&narrow, &bits, sizeof narrow);
  return dtype.float_size == 8 ? wide : narrow;
}

// Atomic sums round differently from run to run, so floats need only be close.
bool results_differ(const Launch& launch, const Images& a, const Images& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    const Range data = a[i].block->data;
    if (!memcmp(a[i].at(data.start), b[i].at(data.start), data.bytes())) continue;
    const DType* dtype = dtype_of(launch, a[i].block);
    const bool is_float = dtype && dtype->float_size >= 2;
    const size_t unit = is_float ? dtype->float_size : 1;
    for (Address at = data.start; at + unit <= data.end; at += unit) {
      if (!memcmp(a[i].at(at), b[i].at(at), unit)) continue;
      if (!is_float) return true;
      const double x = float_at(a[i].at(at), *dtype), y = float_at(b[i].at(at), *dtype),
                   tolerance = unit == 2 ? 5e-2 : 1e-3;
      if (std::isfinite(x) != std::isfinite(y) || std::abs(x - y) > tolerance * std::max(std::abs(x), std::abs(y)))
        return true;
    }
  }
  return false;
}

// The kernel's results on unchanged copies, or none if they are not the same each time.
Images baseline_of(const Launch& launch, Replay& replay) {
  Images first = replay.is_possible() ? replay.run(replay.originals()) : Images{};
  const Images second = first.empty() ? Images{} : replay.run(replay.originals());
  if (second.empty()) return {};
  if (!results_differ(launch, first, second)) return first;
  unchecked("small overreads of some kernels", "two runs on the same copies gave different results");
  return {};
}

// Gives an element another value. An integer stays a safe index, and a float stands out in any sum.
void disturb(char* element, const DType* dtype) {
  const size_t size = dtype ? dtype->itemsize : 1;
  if (dtype && dtype->float_size) {
    memset(element, element[size - 1] == 0x6B ? 0x6A : 0x6B, size);
    return;
  }
  const bool is_zero = std::all_of(element, element + size, [](char byte) { return !byte; });
  memset(element, 0, size);
  element[0] = is_zero;
}

}  // namespace

bool check_margins(const Launch& launch) {
  if (launch.kind != Launch::kKernel || launch.pointers.empty()) return true;
  Replay replay(launch, "reads of a few bytes before or past a tensor");
  const Images baseline = baseline_of(launch, replay);
  for (size_t i = 0; i < baseline.size(); ++i) {
    const Block* block = baseline[i].block;
    const DType* dtype = dtype_of(launch, block);
    const size_t itemsize = dtype ? dtype->itemsize : 1;
    for (const Range margin :
         {Range{block->data.end, baseline[i].range().end}, Range{baseline[i].range().start, block->data.start}}) {
      Images changed = replay.originals();
      for (Address at = margin.start; at + itemsize <= margin.end; at += itemsize) disturb(changed[i].at(at), dtype);
      const Images results = replay.run(changed);
      if (results.empty()) return true;
      Range written = {margin.end, margin.start};
      for (Address at = margin.start; at < margin.end; ++at)
        if (*baseline[i].at(at) || *results[i].at(at) != *changed[i].at(at))
          written = {std::min(written.start, at), at + 1};
      if (!written.bytes() && !results_differ(launch, baseline, results)) continue;
      auto event = damage_event<CudaOverrunEvent>(*block, written.bytes() ? written : margin, written.bytes());
      if (!event.write) event.inferred = some_int(INFERENCE_REPLAY);
      report(CudaOverrunEvent_schema, event, &launch);
      return false;
    }
  }
  return true;
}

}  // namespace tensorsan
