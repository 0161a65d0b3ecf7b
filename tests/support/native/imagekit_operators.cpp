// An extension's operators over the same kernels. The strict ones are the fixed twins.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

extern "C" {
void flip(const float *, float *, int64_t, int64_t, cudaStream_t);
void square(const float *, float *, int64_t, cudaStream_t);
void square_shaped(const float *, float *, int64_t, int64_t, int64_t, cudaStream_t);
}

namespace {

using at::Tensor;

cudaStream_t stream() { return c10::cuda::getCurrentCUDAStream(); }
float *data(const Tensor &tensor) { return static_cast<float *>(tensor.data_ptr()); }

Tensor flipped(const Tensor &image, bool strict) {
  const Tensor dense = image.contiguous();
  Tensor out = at::empty_like(strict ? dense : image);
  return flip(data(dense), data(out), image.size(0), image.size(1), stream()), out;
}

Tensor squared(const Tensor &x, int64_t extra, int64_t threads) {
  Tensor out = at::empty_like(x);
  square_shaped(data(x), data(out), x.numel() + extra, threads, 0, stream());
  return out;
}

Tensor squared_checked(const Tensor &x, int64_t threads) {
  Tensor out = squared(x, 0, threads);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

Tensor squared_from_storage(const Tensor &x, bool strict) {
  Tensor out = at::empty(x.sizes(), x.options());
  square(static_cast<const float *>(x.storage().data()) + (strict ? x.storage_offset() : 0), data(out), x.numel(),
         stream());
  return out;
}

Tensor squared_via_scratch(const Tensor &x, bool strict) {
  const Tensor scratch = strict ? x.clone() : x;
  square(data(x), data(scratch), x.numel(), stream());
  return scratch.clone();
}

// Its backward squares the gradient, which is enough to show how it reads it.
struct Passed : torch::autograd::Function<Passed> {
  static Tensor forward(torch::autograd::AutogradContext *context, const Tensor &x, bool strict) {
    return context->saved_data["strict"] = strict, x.clone();
  }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext *context, std::vector<Tensor> grads) {
    const Tensor grad = context->saved_data["strict"].toBool() ? grads[0].contiguous() : grads[0];
    Tensor out = at::empty(grad.sizes(), grad.options());
    square(data(grad), data(out), grad.numel(), stream());
    return {out, Tensor()};
  }
};

Tensor shortened(const Tensor &x, int64_t length) {
  Tensor out = x.clone();
  const int64_t sizes[] = {length};
  out.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return out;
}

}  // namespace

TORCH_LIBRARY(imagekit, library) {
  library.def("flipped", flipped);
  library.def("squared", squared);
  library.def("squared_checked", squared_checked);
  library.def("squared_from_storage", squared_from_storage);
  library.def("squared_via_scratch", squared_via_scratch);
  library.def("passed", [](const Tensor &x, bool strict) { return Passed::apply(x, strict); });
  library.def("shortened", shortened);
}
