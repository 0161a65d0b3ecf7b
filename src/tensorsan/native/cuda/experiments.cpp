#include "experiments.h"

#include <algorithm>

#include "report.h"
#include "trials.h"
#include "unwritten.h"

namespace tensorsan {

Rehearsal rehearse(const Launch& launch) {
  if (launch.kind != Launch::kKernel || launch.pointers.empty() || !is_due(Question::kMargins, launch))
    return Rehearsal::kNotDone;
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
      if (results.empty()) return Rehearsal::kNotDone;
      Range written = {margin.end, margin.start};
      for (Address at = margin.start; at < margin.end; ++at)
        if (*baseline[i].at(at) || *results[i].at(at) != *changed[i].at(at))
          written = {std::min(written.start, at), at + 1};
      if (!written.bytes() && !results_differ(launch, baseline, results, 0, ignore_nothing)) continue;
      report(Severity::kError, "cuda-overrun", nullptr, [&](Fields& f) {
        f.block("block", block).range("range", written.bytes() ? written : margin).number("writes", !!written.bytes());
        f.number("inferred", !written.bytes()).launch(&launch);
      });
      return Rehearsal::kFaulty;
    }
  }
  return baseline.empty() ? Rehearsal::kNotDone : Rehearsal::kClean;
}

void test_unwritten_inputs(const Launch& launch) {
  if (launch.kind != Launch::kKernel) return;
  std::vector<const Pointer*> inputs;
  for (const Pointer& pointer : launch.pointers) {
    const bool is_input = pointer.view && pointer.block->live() && pointer.block->unwritten_from && !pointer.writes;
    if (is_input && pointer.view->dtype->float_size >= 2 && pointer.block->device == launch.device)
      inputs.push_back(&pointer);
  }
  if (inputs.empty() || !is_due(Question::kUnwritten, launch)) return;
  for (const Pointer* input : inputs) {
    if (!has_unwritten(*input->block, *input->view)) continue;
    Replay replay(launch, "reads of unwritten memory");
    if (!replay.is_possible()) return;
    // Two ordinary values take the pattern's place. Where a result is just those values, they were only copied.
    const auto with_value = [&](uint32_t value, Address& first) {
      Images images = replay.originals();
      Image& image = Replay::image_of(images, input->block.get());
      for_each_element(*input->view, [&](Address at, Address, size_t unit) {
        for (Address word = at / 4 * 4; word < at + unit; word += 4)
          if (is_unwritten(image, word)) memcpy(image.at(word), &value, 4), first = std::min(first, word);
      });
      return replay.run(std::move(images));
    };
    constexpr uint32_t kOne = 0x3F9D3C57, kOther = 0x46D35A9B;
    Address first = kernels::kNothing;
    const Images one = with_value(kOne, first), again = with_value(kOne, first), other = with_value(kOther, first);
    if (one.empty() || again.empty() || other.empty() || results_differ(launch, one, again, 0, ignore_nothing))
      return unchecked("strides and unwritten inputs of some kernels",
                       "two runs on the same copies gave different results");
    const auto is_copy = [&](const Image& image, Address at) {
      uint16_t half;
      memcpy(&half, image.at(at / 2 * 2), 2);
      return half == (kOther & 0xFFFF) || half == kOther >> 16;
    };
    if (!results_differ(launch, one, other, 0, is_copy)) continue;
    Launch affected = launch;  // The core follows the outputs that depend on it.
    for (Pointer& pointer : affected.pointers) {
      const auto elsewhere = [&](const Image& image, Address at) {
        return image.block != pointer.block.get() || is_copy(image, at);
      };
      pointer.writes = results_differ(launch, one, other, 0, elsewhere);
    }
    report_unwritten(*input->block, *input->view, first, 0, &affected);
  }
}

}  // namespace tensorsan
