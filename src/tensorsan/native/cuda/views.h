// The core's views, in terms of device addresses.
#pragma once

extern "C" {
#include "call/device_api.h"
}
#include "scanner.h"

namespace tensorsan {

inline Range range_of(const View& view) {
  const Span span = view_span(&view);
  return {address_of(span.start), address_of(span.end)};
}

inline size_t dense_bytes(const View& view) { return view_numel(&view) * view.dtype->itemsize; }

// Whether its elements fill their range, each byte once, in whatever order.
inline bool is_dense(const View& view) { return view_is_solid(&view) && range_of(view).bytes() == dense_bytes(view); }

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

// The exponent bits that only a huge or non-finite float has all set, in every word of eight bytes.
inline kernels::Word huge_bits(const DType& dtype) {
  const bool is_half = dtype.float_size == 2 && dtype.name[0] != 'b';
  return dtype.float_size == 8 ? 0x7000'0000'0000'0000 : is_half ? 0x7800'0000'7800'0000 : 0x7000'0000'7000'0000;
}

// The same bytes in whatever order is quickest.
inline kernels::Elements bytes_of(const View& view) {
  return view_is_solid(&view) ? elements_of(range_of(view)) : each_element(view);
}

}  // namespace tensorsan
