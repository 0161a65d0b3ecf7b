// Ranges and views, in the form that our kernels take.
#pragma once

#include "cuda/driver/range.h"
#include "cuda/memory/kernels.h"

namespace tensorsan {

// The range as the widest elements that fit it, up to `unit` bytes.
inline kernels::Elements elements_of(Range range, uint32_t unit = 8) {
  while ((range.start | range.bytes()) % unit) unit /= 2;
  return {range.start, range.bytes() / unit, unit, 0, {}, {}};
}

// The aligned words of `unit` bytes that lie in the range.
inline kernels::Elements words_of(Range range, uint32_t unit) {
  return elements_of({round_up(range.start, unit), range.end / unit * unit}, unit);
}

// Every element, in row-major order. One that is wider than a word counts as several.
inline kernels::Elements each_element(const View& view) {
  kernels::Elements elements = elements_of({address_of(view.data), address_of(view.data) + view.dtype->itemsize});
  const long long parts = elements.count;
  elements.count *= view_numel(&view);
  if (view_is_contiguous(&view)) return elements;
  for (int dim = 0; dim < view.ndim; ++dim) {
    elements.sizes[dim] = view.sizes[dim];
    elements.strides[dim] = view.strides[dim];
  }
  elements.sizes[view.ndim] = parts;
  elements.strides[view.ndim] = elements.unit;
  elements.ndim = view.ndim + (parts > 1);
  return elements;
}
static_assert(kernels::kMaxDims > MAX_DIMS);

// Tells float16 from bfloat16.
inline bool is_half(const DType& dtype) { return dtype.float_size == 2 && dtype.name[0] != 'b'; }

// The exponent bits that only a huge or non-finite float has all set, in every word of eight bytes.
inline kernels::Word huge_bits(const DType& dtype) {
  return dtype.float_size == 8 ? 0x7000'0000'0000'0000 : is_half(dtype) ? 0x7800'0000'7800'0000 : 0x7000'0000'7000'0000;
}

// The same bytes in whatever order is quickest.
inline kernels::Elements bytes_of(const View& view) {
  return view_is_solid(&view) ? elements_of(range_of(view)) : each_element(view);
}

}  // namespace tensorsan
