#include "layouts.h"

#include <algorithm>
#include <cmath>

#include "report.h"
#include "strides.h"
#include "trials.h"

namespace tensorsan {
namespace {

constexpr size_t kSmallTable = 512;
constexpr int kDimensionsTried = 4;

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

// Whether no element of the results depends both on the second slice along a dimension and on the others.
std::optional<bool> keeps_apart(const Launch& launch, Replay& replay, const Images& baseline, const Suspect& suspect,
                                int dim, bool as_dense) {
  const View& view = suspect.view;
  int64_t inner = 1;
  for (int later = dim + 1; later < view.ndim; ++later) inner *= view.sizes[later];
  Images results[2];
  for (const bool is_second : {false, true}) {
    Images images = replay.originals();
    Image& image = Replay::image_of(images, suspect.pointer->block.get());
    for_each_element(view, [&](Address strided, Address dense, size_t unit) {
      const int64_t index = (dense - address_of(view.data)) / unit;
      if ((index / inner % view.sizes[dim] == 1) == is_second)
        disturb(image.at(as_dense ? dense : strided), view.dtype);
    });
    if ((results[is_second] = replay.run(std::move(images))).empty()) return std::nullopt;
  }
  for (size_t i = 0; i < baseline.size(); ++i) {
    const DType* dtype = dtype_of(launch, baseline[i].block);
    const size_t unit = dtype ? dtype->itemsize : 1;
    const Range data = baseline[i].block->data;
    for (Address at = data.start; at + unit <= data.end; at += unit)
      if (memcmp(baseline[i].at(at), results[0][i].at(at), unit) &&
          memcmp(baseline[i].at(at), results[1][i].at(at), unit))
        return false;
  }
  return true;
}

// Most kernels keep the slices along some dimension apart: those of the layout that they have in mind, and not those of
// another. No answer where the evidence is even, as for a square.
std::optional<bool> follows_strides(const Launch& launch, Replay& replay, const Images& baseline,
                                    const Suspect& suspect) {
  int apart[2] = {0, 0};
  for (int dim = 0; dim < suspect.view.ndim && suspect.view.ndim <= kDimensionsTried; ++dim)
    for (const bool as_dense : {false, true}) {
      if (suspect.view.sizes[dim] == 1) continue;
      const std::optional<bool> verdict = keeps_apart(launch, replay, baseline, suspect, dim, as_dense);
      if (!verdict) return std::nullopt;
      apart[as_dense] += *verdict;
    }
  return apart[0] == apart[1] ? std::nullopt : std::optional(apart[0] > apart[1]);
}

// The three sizes of a product of square matrices look like two sizes and a stride. Where all three
// matrices are transposed, that is meant.
bool has_only_sizes_of_product(const Launch& launch, const std::vector<int64_t>& numbers, const View& view) {
  const auto is_matrix = [](const Pointer& pointer) { return pointer.view && pointer.view->ndim > 1; };
  const auto is_row_major = [&](const Pointer& pointer) {
    return is_matrix(pointer) && view_is_contiguous(&*pointer.view);
  };
  const auto is_count = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
  return std::count_if(launch.pointers.begin(), launch.pointers.end(), is_matrix) >= 3 &&
         std::any_of(launch.pointers.begin(), launch.pointers.end(), is_row_major) &&
         std::count_if(numbers.begin(), numbers.end(), is_count) == 3 &&
         std::count(numbers.begin(), numbers.end(), view.sizes[0]) == 3;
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
    return std::any_of(lists.begin(), lists.end(),
                       [&](const auto& numbers) { return lists_strides(numbers, suspect.view); });
  };
  const auto seems_expected = [&](const Suspect& suspect) {
    if (scope.asked_layout(*suspect.pointer->block)) return true;
    if (has_only_sizes_of_product(launch, lists[0], suspect.view)) return false;
    const auto has_sizes = [&](bool in_memory_order) {
      return std::any_of(lists.begin(), lists.end(),
                         [&](const auto& numbers) { return lists_sizes(numbers, suspect.view, in_memory_order); });
    };
    // Sizes such as (N, H, W, C) mean that the caller knows how the data lies.
    return is_told(suspect) || (has_sizes(true) && !has_sizes(false));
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
  if (permuted.empty() || !depends_on_order(launch, replay, baseline, permuted)) return;
  // A size often equals a stride, and a flag may stand for one, so an experiment goes before the numbers.
  const auto is_known = [&](const Suspect& suspect) {
    return follows_strides(launch, replay, baseline, suspect).value_or(seems_expected(suspect));
  };
  if (std::none_of(permuted.begin(), permuted.end(), is_known)) report_layout(launch, permuted[0], "order");
}

}  // namespace tensorsan
