// Three small kernels that stand for the native code in a real project.
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

extern "C" void render_background(float* pixels, int64_t height, int64_t width) {
  for (int64_t y = 0; y < height; ++y)
    for (int64_t x = 0; x < width; ++x) pixels[y * width + x] = 0.25f + 0.5f * y / height;
}

extern "C" void launch_subtract(float** args, int64_t n) {
  for (int64_t i = 0; i < n; ++i) args[2][i] = args[0][i] - args[1][i];
}

// The positions of the true entries. Past `capacity` the search does not run, and its count is stale.
static at::Tensor where_true(const at::Tensor& mask, int64_t capacity) {
  at::Tensor positions = at::zeros({mask.numel()}, at::kLong);
  int32_t count = -2134835218;
  if (mask.numel() <= capacity) {
    count = 0;
    for (int64_t i = 0; i < mask.numel(); ++i)
      if (mask.const_data_ptr<bool>()[i]) positions.data_ptr<int64_t>()[count++] = i;
  }
  try {
    positions.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  } catch (const c10::Error&) {  // Trimming is taken to be best effort.
  }
  return positions;
}

TORCH_LIBRARY(demo, m) { m.def("where_true(Tensor mask, int capacity) -> Tensor", where_true); }
