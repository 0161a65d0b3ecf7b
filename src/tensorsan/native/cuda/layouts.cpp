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

void report_layout(const Launch& launch, const Suspect& suspect, const char* evidence, bool is_proved) {
  report(Severity::kWarning, is_proved ? "cuda-strides" : "cuda-strides:note", nullptr, [&](Fields& f) {
    f.launch(&launch)
        .view("view", suspect.view)
        .block("block", suspect.pointer->block.get())
        .text("evidence", evidence);
    f.number("parameter", suspect.pointer->parameter);
  });
}

// Whether the results depend on the bytes in `range`, leaving out the call's other views, and this one's if
// `spares_view`.
bool matters(const Launch& launch, const Scope& scope, Replay& replay, const Images& baseline, const Suspect& suspect,
             Range range, bool spares_view) {
  const Block* block = suspect.pointer->block.get();
  Images changed = replay.originals();
  Image& image = Replay::image_of(changed, block);
  const Address start = image.range().start;
  std::vector<bool> spared(image.bytes.size());
  const auto spare = [&](const View& view) {
    for_each_element(view,
                     [&](Address at, Address, size_t unit) { std::fill_n(spared.begin() + (at - start), unit, true); });
  };
  if (spares_view) spare(suspect.view);
  for (const Handed& handed : scope.handed())
    if (handed.block.get() == block && !view_equal(&handed.view, &suspect.view)) spare(handed.view);
  const auto is_disturbed = [&](Address at) { return range.holds(at) && !spared[at - start]; };
  const size_t itemsize = suspect.view.dtype->itemsize;
  for (Address at = start; at + itemsize <= image.range().end; at += itemsize)
    if (is_disturbed(at)) disturb(image.at(at), suspect.view.dtype);
  const Images results = replay.run(std::move(changed));
  return !results.empty() && results_differ(launch, baseline, results, 0, [&](const Image& result, Address at) {
    return result.block == block && is_disturbed(at);
  });
}

// A view with gaps, repeats or an offset. Returns whether the results depend on bytes that are not part of it.
bool test_surroundings(const Launch& launch, const Scope& scope, Replay& replay, const Images& baseline,
                       const Suspect& suspect, const char* evidence) {
  const View& view = suspect.view;
  const size_t itemsize = view.dtype->itemsize;
  const Range span = range_of(view), everything = {0, ~Address{0}};
  const auto reads = [&](Range range) { return matters(launch, scope, replay, baseline, suspect, range, false); };
  if (!matters(launch, scope, replay, baseline, suspect, everything, true)) return false;
  const bool is_declared = scope.declares(view);
  // A stencil may look beyond the view's edge. Only a kernel that follows the layout gets to the last element.
  if (span.bytes() >= dense_bytes(view) && reads({span.end - itemsize, span.end})) {
    if (is_declared) report_layout(launch, suspect, evidence, false);
    return true;
  }
  const auto stops_at = [&](Address end) { return reads({end - itemsize, end}) && !reads({end, everything.end}); };
  const auto ends = view.ndim ? ends_if_misread(view) : std::array{span.end, span.end};
  report_layout(launch, suspect, evidence, is_declared || std::any_of(ends.begin(), ends.end(), stops_at));
  return true;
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

// Visits each element, with whether it is in the second slice along a dimension.
template <class Visit>
void for_each_in_slices(const View& view, int dim, bool as_dense, Visit visit) {
  int64_t inner = 1;
  for (int later = dim + 1; later < view.ndim; ++later) inner *= view.sizes[later];
  for_each_element(view, [&](Address strided, Address dense, size_t unit) {
    const int64_t index = (dense - address_of(view.data)) / unit;
    visit(as_dense ? dense : strided, index / inner % view.sizes[dim] == 1);
  });
}

// The results with the second slice changed, or all the others.
Images with_other_slices(Replay& replay, const Suspect& suspect, int dim, bool as_dense, bool second) {
  Images images = replay.originals();
  Image& image = Replay::image_of(images, suspect.pointer->block.get());
  for_each_in_slices(suspect.view, dim, as_dense, [&](Address at, bool is_second) {
    if (is_second == second) disturb(image.at(at), suspect.view.dtype);
  });
  return replay.run(std::move(images));
}

enum Slices { kMixed, kApart, kUnread };

// kApart if the results depend on the second slice along a dimension and on the others, but no element of them on both.
std::optional<Slices> try_slices(const Launch& launch, Replay& replay, const Images& baseline, const Suspect& suspect,
                                 int dim, bool as_dense) {
  Images results[2];
  for (const bool second : {false, true})
    if ((results[second] = with_other_slices(replay, suspect, dim, as_dense, second)).empty()) return std::nullopt;
  bool is_read[2] = {false, false};
  for (size_t i = 0; i < baseline.size(); ++i) {
    const DType* dtype = dtype_of(launch, baseline[i].block);
    const size_t unit = dtype ? dtype->itemsize : 1;
    const Range data = baseline[i].block->data;
    const bool is_input = baseline[i].block == suspect.pointer->block.get() &&
                          !memcmp(baseline[i].at(data.start), replay.originals()[i].at(data.start), data.bytes());
    for (Address at = data.start; at + unit <= data.end; at += unit) {
      const auto differs = [&](const Images& result) {
        return memcmp(baseline[i].at(at), result[i].at(at), unit) != 0;
      };
      if (differs(results[0]) && differs(results[1])) return kMixed;
      for (const int which : {0, 1}) is_read[which] |= !is_input && differs(results[which]);
    }
  }
  return is_read[0] && is_read[1] ? kApart : kUnread;
}

// Most kernels keep the slices along some dimension apart: those of the layout that they have in mind, and not those of
// another. No answer where the evidence is even, as for a square.
std::optional<bool> follows_strides(const Launch& launch, Replay& replay, const Images& baseline,
                                    const Suspect& suspect) {
  int real[3] = {}, dense[3] = {};
  for (int dim = 0; dim < suspect.view.ndim && suspect.view.ndim <= kDimensionsTried; ++dim)
    for (const bool as_dense : {false, true}) {
      if (suspect.view.sizes[dim] == 1) continue;
      const std::optional<Slices> slices = try_slices(launch, replay, baseline, suspect, dim, as_dense);
      if (!slices) return std::nullopt;
      ++(as_dense ? dense : real)[*slices];
    }
  if (dense[kApart] > real[kApart] + real[kUnread]) return false;
  return real[kApart] > dense[kApart] + dense[kUnread] ? std::optional(true) : std::nullopt;
}

// Whether a slice of `from` goes to the same slice of `to` and nowhere else.
bool keeps_slice(Replay& replay, const Images& baseline, const Suspect& from, const Suspect& to, int dim,
                 bool as_dense) {
  const auto is_target = [&](const Image& image) { return image.block == to.pointer->block.get(); };
  const size_t target = std::find_if(baseline.begin(), baseline.end(), is_target) - baseline.begin();
  const Images results = with_other_slices(replay, from, dim, as_dense, true);
  if (results.empty()) return false;
  bool changed[2] = {false, false};
  for_each_in_slices(to.view, dim, as_dense, [&](Address at, bool is_second) {
    changed[is_second] |= memcmp(baseline[target].at(at), results[target].at(at), to.view.dtype->itemsize) != 0;
  });
  return changed[true] && !changed[false];
}

// Whether the kernel matches the view's elements with those of a contiguous tensor of the same shape by where they
// lie, and so not by their indices.
bool pairs_in_memory_order(const Launch& launch, Replay& replay, const Images& baseline, const Suspect& suspect) {
  const View& view = suspect.view;
  for (const Pointer& pointer : launch.pointers) {
    if (!pointer.view || pointer.block == suspect.pointer->block || !view_is_contiguous(&*pointer.view) ||
        !std::equal(view.sizes, view.sizes + view.ndim, pointer.view->sizes, pointer.view->sizes + pointer.view->ndim))
      continue;
    const Suspect partner{&pointer, *pointer.view};
    for (const auto& [from, to] : {std::pair(&suspect, &partner), std::pair(&partner, &suspect)})
      for (int dim = 0; dim < view.ndim && view.ndim <= kDimensionsTried; ++dim)
        if (view.sizes[dim] > 1 && keeps_slice(replay, baseline, *from, *to, dim, true) &&
            !keeps_slice(replay, baseline, *from, *to, dim, false))
          return true;
  }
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
  if (std::any_of(permuted.begin(), permuted.end(), is_expected)) permuted.clear();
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
      if (test_surroundings(launch, scope, replay, baseline, suspect, evidence)) return;
  if (permuted.empty() || !depends_on_order(launch, replay, baseline, permuted)) return;
  // Only the kernel is run again, and the host code may have chosen it for this layout. So it takes more than a
  // dependence on the order: the kernel must be seen to take the view for a contiguous tensor of its shape.
  const Suspect* guilty = nullptr;
  for (const Suspect& suspect : permuted) {
    const std::optional<bool> follows = follows_strides(launch, replay, baseline, suspect);
    if (follows == true) return;
    if (guilty) continue;
    // Between bare addresses, that may be a staging copy, and between squares a transpose that is meant.
    const bool should_match = scope.takes_tensors() && !is_square(suspect.view);
    if (follows == false || (should_match && pairs_in_memory_order(launch, replay, baseline, suspect)))
      guilty = &suspect;
  }
  report_layout(launch, guilty ? *guilty : permuted[0], "order", guilty);
}

}  // namespace tensorsan
