// Operators in a library that has no Python module, for torch.ops.load_library. Many are wrong on purpose.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <array>

using at::Tensor;

namespace {

Tensor over(float* data, int64_t n, bool owning) {
  Tensor result = at::from_blob(data, {n}, at::kFloat);
  return owning ? result.clone() : result;
}

Tensor on_heap(int64_t n, bool owning) {
  std::vector<float> values(n, 1);
  return over(values.data(), n, owning);
}

Tensor on_stack(bool owning) {
  std::array<float, 4> values = {1, 2, 3, 4};
  return over(values.data(), 4, owning);
}

// The rows are destroyed after the values.
Tensor among_rows(int64_t n, bool owning) {
  std::vector<std::vector<float>> rows(n, std::vector<float>(2, 1));
  std::vector<float> values(n, 1);
  return over(values.data(), n, owning);
}

std::tuple<Tensor, std::vector<Tensor>> in_a_list(const Tensor& x, bool owning) {
  std::vector<float> values(8, 1);
  return {x.clone(), {x.clone(), over(values.data(), 8, owning).slice(0, 2)}};
}

Tensor on_static() {
  static std::vector<float> values(8, 1);
  return over(values.data(), 8, false);
}

Tensor only_inside(int64_t n) {
  std::vector<float> values(n, 1);
  return over(values.data(), n, false).mul(2);
}

void set_to_local(Tensor out, bool owning) {
  std::vector<float> values(8, 1);
  out.set_(over(values.data(), 8, owning));
}

Tensor histogram(const Tensor& x, int64_t bins) {
  std::vector<float> counts(bins);
  for (int64_t i = 0; i < x.numel(); ++i) {
    counts[x.data_ptr<int64_t>()[i]] += 1;  // STORE histogram
  }
  return over(counts.data(), bins, true);
}

void fill_(Tensor out, at::IntArrayRef counts, double value) {
  float* data = out.data_ptr<float>();
  std::fill_n(data, counts[0], 0);
  std::fill_n(data + counts[0], counts[1], value);  // STORE fill_
}

Tensor ramp(int64_t n, int64_t count) {
  Tensor out = at::zeros({n});
  for (int64_t i = 0; i < count; ++i) {
    out.data_ptr<float>()[i] = i;  // STORE ramp
  }
  return out;
}

double in_temporary(int64_t n, int64_t at) {
  Tensor work = at::zeros({n});
  work.data_ptr<float>()[at] = 1;  // STORE in_temporary
  return work.data_ptr<float>()[0];
}

Tensor normalized(const Tensor& x, bool copies) {
  Tensor result = copies ? x.clone() : x;
  result.data_ptr<float>()[1] = 0.5;  // STORE normalized
  return result.clone();
}

Tensor negated(const Tensor& x, bool copies) {
  Tensor result = copies ? x.clone() : x;
  result.neg_();  // STORE negated
  return result.clone();
}

}  // namespace

TORCH_LIBRARY(loaded, m) {
#define DEFINE(name) m.def(#name, name)
  DEFINE(on_heap), DEFINE(on_stack), DEFINE(among_rows), DEFINE(in_a_list), DEFINE(on_static), DEFINE(only_inside);
  DEFINE(histogram), DEFINE(ramp), DEFINE(in_temporary), DEFINE(normalized), DEFINE(negated);
  m.def("set_to_local(Tensor(a!) out, bool owning) -> ()", set_to_local);
  m.def("fill_(Tensor(a!) out, int[] counts, *, float value) -> ()", fill_);
}
