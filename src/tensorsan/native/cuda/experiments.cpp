#include "experiments.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "replay.h"
#include "report.h"
#include "strides.h"
#include "unwritten.h"

namespace tensorsan {
namespace {

using Image = Replay::Image;
using Images = Replay::Images;

constexpr size_t kLayoutsTried = 8, kSmallTable = 512;

// ---- How often

enum class Question { kLayout, kMargins, kUnwritten };

// The first few layouts of each kernel at each line are tried, once each.
bool is_due(Question question, const Launch& launch) {
  if (state.checking) return true;
  struct Tried : std::map<std::tuple<Question, const char*, const Site*>, std::vector<uint64_t>> {};
  uint64_t layout = 0;
  for (const Pointer& pointer : launch.pointers)
    layout = kernels::scramble(layout + (pointer.view    ? view_layout_hash(&*pointer.view)
                                         : pointer.block ? pointer.block->data.bytes()
                                                         : 0));
  for (const auto [offset, size] : launch.parameters) {
    const uint64_t value = size == 4   ? launch.value_at<uint32_t>(offset)
                           : size == 8 ? launch.value_at<uint64_t>(offset)
                                       : 0;
    const bool may_be_size = !(value >> 32);
    if (question == Question::kMargins && may_be_size) layout = kernels::scramble(layout + value);
  }
  auto& tried = immortal<Tried>()[{question, launch.name, Scope::responsible_place().site}];
  if (tried.size() == kLayoutsTried || std::count(tried.begin(), tried.end(), layout)) return false;
  return tried.push_back(layout), true;
}

// ---- Values

const DType* dtype_of(const Launch& launch, const Block* block) {
  for (const Pointer& pointer : launch.pointers)
    if (pointer.block.get() == block && pointer.view) return pointer.view->dtype;
  return block->whole.dtype;
}

double float_at(const char* at, const DType& dtype) {
  uint64_t bits = 0;
  memcpy(&bits, at, dtype.float_size);
  if (dtype.float_size == 2 && dtype.name[0] != 'b') {
    const int exponent = bits >> 10 & 31;
    const double size =
        exponent == 31 ? NAN : std::ldexp((bits & 1023) + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
  }
  if (dtype.float_size == 2) bits <<= 16;
  double wide;
  float narrow;
  memcpy(&wide, &bits, sizeof wide), memcpy(&narrow, &bits, sizeof narrow);
  return dtype.float_size == 8 ? wide : narrow;
}

bool is_unwritten(const Image& image, Address address) {
  const Address word = address / 4 * 4;
  return !memcmp(image.at(word), &kUnwritten, 4);
}

// Sums in another order round differently. `scale` is the size of their terms, or 0 if the order is the same.
bool results_differ(const Launch& launch, const Images& a, const Images& b, double scale,
                    const std::function<bool(const Image&, Address)>& ignore) {
  for (size_t i = 0; i < a.size(); ++i) {
    const Range data = a[i].block->data;
    if (!memcmp(a[i].at(data.start), b[i].at(data.start), data.bytes())) continue;
    const DType* dtype = dtype_of(launch, a[i].block);
    const bool is_float = dtype && dtype->float_size >= 2;
    const size_t unit = is_float ? dtype->float_size : 1;
    for (Address at = data.start; at + unit <= data.end; at += unit) {
      if (!memcmp(a[i].at(at), b[i].at(at), unit) || ignore(b[i], at)) continue;
      if (!is_float) return true;
      const double x = float_at(a[i].at(at), *dtype), y = float_at(b[i].at(at), *dtype),
                   tolerance = unit == 2 ? 5e-2 : 1e-3;
      if (std::isfinite(x) != std::isfinite(y) ||
          std::abs(x - y) > tolerance * std::max({std::abs(x), std::abs(y), scale}))
        return true;
    }
  }
  return false;
}

bool ignore_nothing(const Image&, Address) { return false; }

// The kernel's results on unchanged copies, or none if they are not the same each time.
Images baseline_of(const Launch& launch, Replay& replay) {
  Images first = replay.is_possible() ? replay.run(replay.originals()) : Images{};
  const Images second = first.empty() ? Images{} : replay.run(replay.originals());
  return second.empty() || results_differ(launch, first, second, 0, ignore_nothing) ? Images{} : first;
}

// Gives an element another value. An integer stays a safe index, and a float stands out in any sum.
void disturb(char* element, const DType* dtype) {
  const size_t size = dtype ? dtype->itemsize : 1;
  if (dtype && dtype->float_size) return void(memset(element, element[size - 1] == 0x6B ? 0x6A : 0x6B, size));
  const bool is_zero = std::all_of(element, element + size, [](char byte) { return !byte; });
  memset(element, 0, size);
  element[0] = is_zero;
}

template <class Visit>
void for_each_element(const View& view, Visit visit) {
  const kernels::Elements elements = each_element(view);
  for (kernels::Word index = 0; index < elements.count; ++index)
    visit(kernels::address_of(elements, index), address_of(view.data) + index * elements.unit, elements.unit);
}

// ---- Layouts

struct Suspect {
  const Pointer* pointer;
  View view;
};

// Every number that could be a stride: the parameters, read at either width, and what small integer tensors hold.
std::vector<std::vector<int64_t>> number_lists(const Launch& launch, const Scope& scope) {
  std::vector<int64_t> wide, narrow;
  for (const auto [start, size] : launch.parameters) {
    if (size == 4) wide.push_back(launch.value_at<int32_t>(start));
    for (size_t at = 0; size >= 8 && at + 8 <= size; at += 8) wide.push_back(launch.value_at<int64_t>(start + at));
    for (size_t at = 0; at + 4 <= size; at += 4) narrow.push_back(launch.value_at<int32_t>(start + at));
  }
  for (const Pointer& pointer : launch.pointers) {
    const Block* block = pointer.block.get();
    const DType* dtype = block && block->live() && block->data.bytes() <= kSmallTable ? block->whole.dtype : nullptr;
    if (!dtype || !dtype->is_index || dtype->itemsize < 4 || (pointer.view && !view_is_contiguous(&*pointer.view)))
      continue;
    int32_t words[kSmallTable / 4];
    if (!copy_now(launch.device, address_of(words), block->data.start, block->data.bytes())) continue;
    for (size_t i = 0; i < block->data.bytes() / 4; i += dtype->itemsize / 4)
      wide.push_back(words[i]), narrow.push_back(words[i]);
  }
  // The call's own numbers count too, since Triton compiles some into the kernel. The launch's shape is no stride.
  std::vector<int64_t> of_call = scope.numbers();
  for (const int64_t size : {launch.grid.x, launch.grid.y, launch.block.x, launch.block.y})
    if (const auto found = std::find(of_call.begin(), of_call.end(), size); found != of_call.end() && size > 1)
      of_call.erase(found);
  return {wide, narrow, of_call};
}

void report_layout(const Launch& launch, const Suspect& suspect, const char* evidence) {
  report(Severity::kWarning, "cuda-strides", nullptr, [&](Fields& f) {
    f.launch(&launch)
        .view("view", suspect.view)
        .block("block", suspect.pointer->block.get())
        .text("evidence", evidence);
    f.number("parameter", suspect.pointer->parameter);
  });
}

// A view with gaps, repeats or an offset: the results must not depend on the bytes that are not part of it.
bool reads_outside(const Launch& launch, const Scope& scope, Replay& replay, const Images& baseline,
                   const Suspect& suspect) {
  const Block* block = suspect.pointer->block.get();
  Images changed = replay.originals();
  Image& image = Replay::image_of(changed, block);
  std::vector<bool> in_view(image.bytes.size());
  const auto keep_view = [&](const View& view) {
    for_each_element(view, [&](Address at, Address, size_t unit) {
      std::fill_n(in_view.begin() + (at - image.range().start), unit, true);
    });
  };
  keep_view(suspect.view);
  for (const Handed& handed : scope.handed())
    if (handed.block.get() == block) keep_view(handed.view);
  const size_t itemsize = suspect.view.dtype->itemsize;
  for (size_t at = 0; at + itemsize <= image.bytes.size(); at += itemsize)
    if (!in_view[at]) disturb(&image.bytes[at], suspect.view.dtype);
  const Images results = replay.run(std::move(changed));
  return !results.empty() && results_differ(launch, baseline, results, 0, [&](const Image& result, Address at) {
    return result.block == block && !in_view[at - result.range().start];
  });
}

// Permuted views: a kernel that treats all its elements alike gives the same results on row-major copies.
bool depends_on_order(const Launch& launch, Replay& replay, const Images& baseline,
                      const std::vector<Suspect>& permuted) {
  const auto rearrange = [&](Images& images, bool to_dense) {
    Images before = images;
    for (const Suspect& suspect : permuted) {
      Image &to = Replay::image_of(images, suspect.pointer->block.get()), &from = Replay::image_of(before, to.block);
      for_each_element(suspect.view, [&](Address strided, Address dense, size_t unit) {
        memcpy(to.at(to_dense ? dense : strided), from.at(to_dense ? strided : dense), unit);
      });
    }
  };
  Images images = replay.originals();
  double scale = 0;
  for (const Suspect& suspect : permuted) {
    const Image& image = Replay::image_of(images, suspect.pointer->block.get());
    if (suspect.view.dtype->float_size < 2) continue;
    for_each_element(suspect.view, [&](Address at, Address, size_t) {
      const double size = std::abs(float_at(image.at(at), *suspect.view.dtype));
      if (std::isfinite(size) && !is_unwritten(image, at)) scale = std::max(scale, size);
    });
  }
  rearrange(images, true);
  if ((images = replay.run(std::move(images))).empty()) return false;
  rearrange(images, false);
  return results_differ(launch, baseline, images, scale, ignore_nothing);
}

// The name of a kernel that is written for one such layout usually says so.
bool is_named_for_a_layout(const char* name) {
  for (const char* word :
       {"nhwc", "ndhwc", "channels_last", "channelslast", "col_major", "colmajor", "column_major", "columnmajor"})
    if (strcasestr(name, word)) return true;
  return false;
}

}  // namespace

void test_layouts(const Launch& launch, const Scope& scope) {
  if (launch.kind != Launch::kKernel || scope.is_generated() || state.checking) return;
  std::vector<Suspect> gappy, permuted, offset;
  for (const Pointer& pointer : launch.pointers) {
    if (pointer.route == Pointer::kTable || pointer.route == Pointer::kSlot || !pointer.block) continue;
    if (pointer.view && !view_is_contiguous(&*pointer.view))
      (is_dense(*pointer.view) ? permuted : gappy).push_back({&pointer, *pointer.view});
    for (const Handed& handed : scope.handed())
      if (!pointer.view && handed.block == pointer.block && pointer.address == handed.block->data.start &&
          !range_of(handed.view).holds(pointer.address))
        offset.push_back({&pointer, handed.view});
  }
  if ((gappy.empty() && permuted.empty() && offset.empty()) || !is_due(Question::kLayout, launch)) return;

  const auto lists = number_lists(launch, scope);
  const auto is_told = [&](const Suspect& suspect) {
    return std::any_of(lists.begin(), lists.end(),
                       [&](const auto& numbers) { return tells_strides(numbers, suspect.view); });
  };
  // Some argument is 0 in most launches, which says nothing about a stride of 0.
  const auto is_safe = [&](const Suspect& s) {
    return !std::count(s.view.strides, s.view.strides + s.view.ndim, 0) && is_told(s);
  };
  gappy.erase(std::remove_if(gappy.begin(), gappy.end(), is_safe), gappy.end());
  const auto is_expected = [&](const Suspect& suspect) {
    const auto has_sizes = [&](bool in_memory_order) {
      return std::any_of(lists.begin(), lists.end(),
                         [&](const auto& numbers) { return lists_sizes(numbers, suspect.view, in_memory_order); });
    };
    // Sizes such as (N, H, W, C) mean that the caller knows how the data lies.
    return is_told(suspect) || scope.asked_layout(*suspect.pointer->block) || (has_sizes(true) && !has_sizes(false));
  };
  if (is_named_for_a_layout(launch.name) || std::any_of(permuted.begin(), permuted.end(), is_expected))
    permuted.clear();
  // Of two views of the same bytes, only one could be made row-major.
  for (const Suspect& suspect : std::vector(permuted))
    for (const Pointer& other : launch.pointers)
      if (other.block == suspect.pointer->block &&
          (!other.view ||
           (range_of(*other.view).overlaps(range_of(suspect.view)) && !view_equal(&*other.view, &suspect.view))))
        permuted.clear();
  if (gappy.empty() && permuted.empty() && offset.empty()) return;

  Replay replay(launch, "strides-ignored");
  const Images baseline = baseline_of(launch, replay);
  if (baseline.empty()) return;
  for (const auto& [suspects, evidence] : {std::pair(&gappy, "gaps"), std::pair(&offset, "offset")})
    for (const Suspect& suspect : *suspects)
      if (reads_outside(launch, scope, replay, baseline, suspect)) return report_layout(launch, suspect, evidence);
  if (!permuted.empty() && depends_on_order(launch, replay, baseline, permuted))
    report_layout(launch, permuted[0], "order");
}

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
    if (one.empty() || again.empty() || other.empty() || results_differ(launch, one, again, 0, ignore_nothing)) return;
    const auto is_copy = [&](const Image& image, Address at) {
      uint16_t half;
      memcpy(&half, image.at(at / 2 * 2), 2);
      return half == (kOther & 0xFFFF) || half == kOther >> 16;
    };
    if (!results_differ(launch, one, other, 0, is_copy)) continue;
    report_unwritten(*input->block, *input->view, first, 0, &launch);
    input->block->unwritten_from = nullptr;
  }
}

}  // namespace tensorsan
