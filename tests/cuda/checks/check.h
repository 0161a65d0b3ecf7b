// What the checks of the back end's parts share. Each includes the sources that it tests, which keeps it quick to
// build.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda/driver/core.h"

#define CHECK(...)                                                    \
  do {                                                                \
    if (__VA_ARGS__) break;                                           \
    fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
    exit(1);                                                          \
  } while (false)

using Numbers = std::vector<int64_t>;

inline constexpr DType kFloat = {"float32", 4, 4, false}, kLong = {"int64", 8, 0, true}, kBool = {"bool", 1, 0, false};

// `strides` count elements. Without them the view is contiguous.
inline View make_view(const DType& dtype, const Numbers& sizes, const Numbers& strides = {}) {
  View view = {};
  view.dtype = &dtype;
  view.ndim = sizes.size();
  int64_t dense = 1;
  for (int dim = view.ndim - 1; dim >= 0; --dim) {
    view.sizes[dim] = sizes[dim];
    view.strides[dim] = (strides.empty() ? dense : strides[dim]) * dtype.itemsize;
    dense *= sizes[dim];
  }
  return view;
}
