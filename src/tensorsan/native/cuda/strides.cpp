#include "strides.h"

#include <algorithm>

namespace tensorsan {

bool lists_strides(const std::vector<int64_t>& numbers, const View& view) {
  std::vector<int64_t> all;
  for (int dim = 0; dim < view.ndim; ++dim) all.push_back(view.strides[dim] / view.dtype->itemsize);
  return view.ndim > 1 && std::search(numbers.begin(), numbers.end(), all.begin(), all.end()) != numbers.end();
}

bool tells_strides(std::vector<int64_t> numbers, const View& view) {
  const int64_t itemsize = view.dtype->itemsize;
  std::vector<int64_t> needed;
  for (int64_t dim = view.ndim - 1, implied = 1; dim >= 0; --dim) {
    const int64_t stride = view.strides[dim] / itemsize;
    if (view.sizes[dim] == 1) continue;
    if (stride != implied && stride != 1) needed.push_back(stride);
    implied = stride * view.sizes[dim];
  }
  // A stride often equals a size, so a whole row of them settles it first.
  if (lists_strides(numbers, view)) return true;
  const auto take_out = [&](int64_t size) {
    const auto found = std::find(numbers.begin(), numbers.end(), size);
    return found != numbers.end() && (numbers.erase(found), true);
  };
  bool has_sizes = true;
  int64_t count = 1;
  for (int dim = 0; dim < view.ndim; ++dim)
    has_sizes &= take_out(view.sizes[dim]) || view.sizes[dim] == 1, count *= view.sizes[dim];
  if (!has_sizes) take_out(count);
  const auto is_given = [&](int64_t stride) {
    return std::count(numbers.begin(), numbers.end(), stride) ||
           std::count(numbers.begin(), numbers.end(), stride * itemsize);
  };
  return !needed.empty() && std::all_of(needed.begin(), needed.end(), is_given);
}

bool is_square(const View& view) {
  std::vector<int> dims;
  for (int dim = 0; dim < view.ndim; ++dim)
    if (view.sizes[dim] > 1) dims.push_back(dim);
  std::vector<int> in_memory = dims;
  std::sort(in_memory.begin(), in_memory.end(), [&](int a, int b) { return view.strides[a] > view.strides[b]; });
  return std::equal(dims.begin(), dims.end(), in_memory.begin(),
                    [&](int a, int b) { return view.sizes[a] == view.sizes[b]; });
}

std::array<Address, 2> ends_if_misread(const View& view) {
  View packed_rows = view;
  packed_rows.strides[view.ndim - 1] = view.dtype->itemsize;
  return {address_of(view.data) + dense_bytes(view), range_of(packed_rows).end};
}

}  // namespace tensorsan
