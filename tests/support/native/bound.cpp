// Kernels on tensors, through pybind11 and through the dispatcher. Many are wrong on purpose.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <numeric>

using at::Tensor;

namespace {

float* floats(const Tensor& t) { return t.data_ptr<float>(); }
Tensor dense_like(const Tensor& x) { return at::empty(x.sizes(), x.options()); }

Tensor square_into(Tensor out, const float* x, int64_t n) {
  for (int64_t i = 0; i < n; ++i) floats(out)[i] = x[i] * x[i];
  return out;
}

Tensor square(const Tensor& x) { return square_into(dense_like(x), floats(x.contiguous()), x.numel()); }
Tensor square_as_dense(const Tensor& x) { return square_into(dense_like(x), floats(x), x.numel()); }
Tensor square_into_like(const Tensor& x) { return square_into(at::empty_like(x), floats(x.contiguous()), x.numel()); }
Tensor square_half(const Tensor& x) { return square_into(dense_like(x), floats(x.contiguous()), x.numel() / 2); }
Tensor square_one_more(const Tensor& x) { return square_into(dense_like(x), floats(x.contiguous()), x.numel() + 1); }

Tensor square_from_storage(const Tensor& x) {
  Tensor dense = x.contiguous();
  return square_into(dense_like(x), static_cast<const float*>(dense.storage().data()), x.numel());
}

Tensor square_or_refuse(const Tensor& x) {
  TORCH_CHECK(x.is_contiguous(), "x must be contiguous");
  return square_as_dense(x);
}

Tensor square_backward(const Tensor& grad, const Tensor& x) {
  Tensor result = dense_like(x), dense = x.contiguous();
  for (int64_t i = 0; i < x.numel(); ++i) floats(result)[i] = 2 * floats(dense)[i] * floats(grad)[i];
  return result;
}

void negate_(Tensor x) { x.neg_(); }

void negate_copy_(Tensor x) {
  Tensor dense = x.contiguous();
  for (int64_t i = 0; i < x.numel(); ++i) floats(dense)[i] = -floats(dense)[i];
}

void fill(Tensor out, int64_t n) {
  for (int64_t i = 0; i < n; ++i) floats(out)[i] = 9;
}

void fill_all(std::vector<Tensor> outs, int64_t n) {
  for (auto& out : outs) fill(out, n);
}

float* workspace;
void bind_workspace(Tensor x) { workspace = floats(x); }
void step_in_workspace(const Tensor& x, int64_t at) { workspace[at] += floats(x)[0]; }
void wrap(Tensor u) { floats(u)[-1] = floats(u)[u.numel() - 1], floats(u)[u.numel()] = floats(u)[0]; }
void pack(const Tensor& x, Tensor flat) { std::copy_n(floats(x), x.numel(), floats(flat)); }

Tensor gather_rows(const Tensor& x, int64_t down, int64_t across) {
  Tensor out = dense_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) floats(out)[i] = floats(x)[i / x.size(1) * down + i % x.size(1) * across];
  return out;
}

Tensor row_sums(const Tensor& x, bool by_column) {
  Tensor out = at::zeros({x.size(0)});
  for (int64_t i = 0; i < x.numel(); ++i) floats(out)[by_column ? i % x.size(0) : i / x.size(1)] += floats(x)[i];
  return out;
}

Tensor running_sums_into_like(const Tensor& x) {
  Tensor dense = x.contiguous(), out = at::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) floats(out)[i] = floats(dense)[i] + (i % x.size(1) ? floats(out)[i - 1] : 0);
  return out;
}

// Uses its argument as scratch space if it can.
double median(const Tensor& x) {
  Tensor dense = x.contiguous();
  std::sort(floats(dense), floats(dense) + x.numel());
  return floats(dense)[x.numel() / 2];
}

Tensor noisy(const Tensor& x) { return x.add(at::randn_like(x)); }

Tensor view_of(const Tensor& x, int64_t n) {
  Tensor view = x.alias();
  view.unsafeGetTensorImpl()->set_sizes_contiguous({n});
  return view;
}

Tensor blob(int64_t n, bool owning) {
  std::vector<float> values(n, 1.0f);
  Tensor result = at::from_blob(values.data(), {n}, at::kFloat);
  return owning ? result.clone() : result;
}

Tensor stack_blob(bool owning) {
  float values[256] = {1};
  Tensor result = at::from_blob(values, {256}, at::kFloat);
  return owning ? result.clone() : result;
}

Tensor blob_with_deleter(int64_t n) {
  return at::from_blob(new float[n](), {n}, [](void* data) { delete[] static_cast<float*>(data); }, at::kFloat);
}

Tensor scaled(const Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) floats(x)[i] *= 2;
  return x.sum();
}

Tensor greatest(const Tensor& x, bool starts_from_zero) {
  Tensor result = starts_from_zero ? at::zeros({1}) : at::empty({1});
  for (int64_t i = 0; i < x.numel(); ++i) *floats(result) = std::max(floats(x)[i], *floats(result));
  return result;
}

double total_of_copy(const Tensor& x, int64_t first, int64_t end) {
  Tensor copy = x.clone(at::MemoryFormat::Contiguous);
  return std::accumulate(floats(copy) + first, floats(copy) + end, 0.0);
}

// `flaw` is 1 for a backward that takes its gradient for dense, and 2 for one that writes half of its result.
struct Doubled : torch::autograd::Function<Doubled> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x, int64_t flaw) {
    return context->saved_data["flaw"] = flaw, x.mul(2);
  }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, std::vector<Tensor> grads) {
    int64_t flaw = context->saved_data["flaw"].toInt();
    Tensor grad = flaw == 1 ? grads[0] : grads[0].contiguous(), result = dense_like(grad);
    for (int64_t i = 0; i < grad.numel() / (flaw == 2 ? 2 : 1); ++i) floats(result)[i] = 2 * floats(grad)[i];
    return {result, Tensor()};
  }
};

struct Canvas : torch::CustomClassHolder {
  Tensor owner;
  float* pixels = nullptr;
  void point_at(Tensor x) { pixels = floats(x); }
  void hold(Tensor x) { point_at(owner = x); }
  void count(const Tensor& x) { floats(owner)[owner.numel() - 1] += floats(x)[0]; }
  void paint(int64_t n) { std::fill_n(pixels, n, 2); }
};

struct Grid {
  std::vector<float> cells = std::vector<float>(64, 1.0f);
  const float* bound = nullptr;
  Tensor as_tensor() { return at::from_blob(cells.data(), {64}, at::kFloat); }
  void bind(uintptr_t address, std::vector<int64_t>) { bound = reinterpret_cast<const float*>(address); }
  double second() { return bound[1]; }
};

}  // namespace

TORCH_LIBRARY(bound, m) {
  m.def("square(Tensor x) -> Tensor", square);
  m.def("square_as_dense(Tensor x) -> Tensor", square_as_dense);
  m.def("scaled(Tensor x) -> Tensor", scaled);
  m.def("scaled_(Tensor(a!) x) -> Tensor", scaled);
  m.def("fill_(Tensor(a!) out, *, int n) -> ()", fill);
  m.def("traceable_fill_(Tensor(a!) out, *, int n) -> ()", torch::dispatch(c10::DispatchKey::CPU, fill));
  m.class_<Canvas>("Canvas").def(torch::init<>()).def("point_at", &Canvas::point_at).def("hold", &Canvas::hold).def("paint", &Canvas::paint);
}

PYBIND11_MODULE(bound, m) {
#define BIND(name) m.def(#name, name)
  BIND(square), BIND(square_as_dense), BIND(square_into_like), BIND(square_half), BIND(square_one_more);
  BIND(square_from_storage), BIND(square_or_refuse), BIND(square_backward), BIND(negate_), BIND(negate_copy_);
  BIND(fill_all), BIND(noisy), BIND(view_of), BIND(blob), BIND(stack_blob), BIND(blob_with_deleter);
  m.def("fill", fill, py::arg("out"), py::arg("n"));
  m.def("fill_badly_split", [](Tensor out) { fill(out, out.numel() + (at::get_num_threads() == 37)); });
  BIND(bind_workspace), BIND(step_in_workspace), BIND(wrap), BIND(pack), BIND(gather_rows), BIND(row_sums);
  BIND(running_sums_into_like), BIND(median);
  m.def("sums_along_rows", [](const Tensor& x) { return row_sums(x, false); });
  m.def("sums_by_column", [](const Tensor& x) { return row_sums(x, true); });
  m.def("gather_by_column", [](const Tensor& x, int64_t across) { return gather_rows(x, 1, across); });
  m.def("count_in", [](py::object state, const Tensor& x) { *floats(state.attr("total").cast<Tensor>()) += *floats(x); });
  BIND(greatest), BIND(total_of_copy);
  m.def("doubled", [](const Tensor& x, int64_t flaw) { return Doubled::apply(x, flaw); });
  py::class_<Canvas>(m, "Canvas").def(py::init()).def("hold", &Canvas::hold).def("paint", &Canvas::paint).def("count", &Canvas::count).def_property("target", nullptr, &Canvas::point_at);
  m.def("first_stride", [](const Tensor& x) { return x.stride(0); });
  m.def("crash", [](const Tensor& x) { return x.is_contiguous() ? x : (abort(), x); });
  m.def_submodule("inner").def("fill", fill);
  py::class_<Grid>(m, "Grid").def(py::init()).def("as_tensor", &Grid::as_tensor).def("bind", &Grid::bind).def("second", &Grid::second);
}
