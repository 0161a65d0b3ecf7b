// Gives torch's CUDA operators real values, by running their CPU kernels on the same bytes.
//
// This sits where a CUDA kernel would, below autograd and every mode, and hides its own operators from observers.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <cstdio>
#include <map>
#include <set>

#include "cudasim.h"

namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

// These launch no kernel, so torch's own code can run.
const std::set<std::string> kKept = {
    "aten::empty",      "aten::empty_strided",        "aten::resize_",      "aten::set_",
    "aten::is_set_to",  "aten::_local_scalar_dense",  "aten::is_pinned",    "aten::_pin_memory",
    "aten::_copy_from", "aten::_efficientzerotensor", "aten::record_stream"};

struct Unobserved {
  at::RecordFunctionGuard observers{false};
  at::AutoDispatchBelowADInplaceOrView autograd;
};

template <class Function>
IValue map_tensors(const IValue& value, const Function& function) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(function(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const IValue& item : value.toListRef()) mapped.push_back(map_tensors(item, function));
  return mapped;
}

Tensor same_view_of(c10::Storage storage, const Tensor& model) {
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKey::CPU, model.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  view._set_conj(model.is_conj());
  view._set_neg(model.is_neg());
  return view;
}

// CUDA kernels choose their code, and so their rounding, by address, and may count on cudaMalloc's alignment.
// Memory that torch only borrows, as from DLPack or another process, has another deleter and no such guarantee.
void check_alignment(const c10::Storage& storage) {
  if (reinterpret_cast<uintptr_t>(storage.data()) % 256 == 0) return;
  if (storage.data_ptr().get_deleter() != c10::cuda::CUDACachingAllocator::get()->raw_deleter()) return;
  fprintf(stderr, "cudasim: skipped the effects of alignment: torch's allocator gave %p, not a multiple of 256\n",
          storage.data());
}

// A CPU tensor on a CUDA tensor's bytes. If an operator resizes it, it moves to memory of its own.
Tensor on_host(const Tensor& tensor) {
  check_alignment(tensor.storage());
  c10::DataPtr bytes(cudasim_host_view(tensor.storage().data()), at::kCPU);
  return same_view_of({{}, tensor.storage().nbytes(), std::move(bytes), c10::GetCPUAllocator(), true}, tensor);
}

void check(CUresult status) { C10_CUDA_CHECK(static_cast<cudaError_t>(status)); }

void catch_up(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  C10_CUDA_CHECK(cudaFree(nullptr));  // Gives the thread a context.
  check(cudasim_begin_operator(c10::cuda::getCurrentCUDAStream()));
}

bool is_capturing() {
  cudaStreamCaptureStatus status;
  C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(), &status));
  return status != cudaStreamCaptureStatusNone;
}

c10::Device device_of(const OperatorHandle& op, const Stack& arguments) {
  std::optional<c10::Device> found;
  for (const IValue& argument : arguments) {
    if (!found && argument.isDevice() && argument.toDevice().is_cuda()) found = argument.toDevice();
    map_tensors(argument, [&](const Tensor& tensor) {
      if (!tensor.is_cuda()) return tensor;
      if (!found) found = tensor.device();
      TORCH_CHECK(tensor.device() == *found || op.schema().name() == "aten::copy_",
                  "Expected all tensors to be on the same device, but found ", *found, " and ", tensor.device());
      return tensor;
    });
  }
  return found && found->has_index() ? *found : c10::Device(at::kCUDA, c10::cuda::current_device());
}

// Seeds the CPU's generator from the GPU's for one operator, so that each keeps its own sequence.
class BorrowedGenerator {
 public:
  explicit BorrowedGenerator(at::Generator gpu) : cpu_(at::detail::getDefaultCPUGenerator()), state_(cpu_.get_state()) {
    cpu_.set_current_seed(gpu.current_seed() * 1000003 + gpu.get_offset() + 1);
    gpu.set_offset(gpu.get_offset() + 4);
  }
  ~BorrowedGenerator() { cpu_.set_state(state_); }

 private:
  at::Generator cpu_;
  Tensor state_;
};

// A GPU checks indices inside the kernel, and a bad one ends the context.
void call_cpu_kernel(const OperatorHandle& op, Stack& stack) {
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  } catch (const c10::Error& error) {
    const std::string& text = error.msg();
    if (text.find("is out of bounds") == text.npos && text.find("index out of range") == text.npos) throw;
    cudasim_set_sticky_error(CUDA_ERROR_ASSERT);
    check(CUDA_ERROR_ASSERT);
  }
}

// One call's arguments as the CPU kernel gets them, and the way back for its results.
class Call {
 public:
  Call(const Stack& arguments, c10::Device device) : device_(device) {
    for (const IValue& argument : arguments) {
      if (argument.isDevice())
        host_arguments.emplace_back(c10::Device(at::kCPU));
      else if (argument.isGenerator())
        generator = argument.toGenerator(), host_arguments.emplace_back();
      else
        host_arguments.push_back(map_tensors(argument, [&](const Tensor& tensor) { return lower(tensor); }));
    }
  }

  // Outputs that were passed in may have been resized.
  void write_back() {
    for (auto& [_, pair] : originals_) {
      auto& [host, original] = pair;
      const bool moved = host.storage().data() != cudasim_host_view(original.storage().data());
      if (!moved && host.sizes() == original.sizes() && host.strides() == original.strides()) continue;
      const Tensor values = host.clone();
      original.resize_(host.sizes()).as_strided_(host.sizes(), host.strides());
      on_host(original).copy_(values);
    }
  }

  Tensor raise(const Tensor& host) {
    const auto found = originals_.find(host.unsafeGetTensorImpl());
    if (found != originals_.end()) return found->second.second;
    const Tensor dense = host.is_non_overlapping_and_dense() ? host : host.contiguous();
    Tensor result = at::empty_strided(dense.sizes(), dense.strides(), dense.options().device(device_));
    on_host(result).copy_(dense);
    return result;
  }

  Stack host_arguments;
  std::optional<at::Generator> generator;

 private:
  Tensor lower(const Tensor& tensor) {
    if (!tensor.is_cuda()) return tensor;
    Tensor host = on_host(tensor);
    originals_[host.unsafeGetTensorImpl()] = {host, tensor};
    return host;
  }

  c10::Device device_;
  std::map<c10::TensorImpl*, std::pair<Tensor, Tensor>> originals_;
};

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> tensors;
  for (const IValue& value : values) map_tensors(value, [&](const Tensor& t) { return tensors.push_back(t), t; });
  return tensors;
}

Stack run_now(const OperatorHandle& op, const Stack& arguments, c10::Device device) {
  catch_up(device);
  for (const Tensor& tensor : tensors_in(arguments))
    if (tensor.is_cuda() && tensor.device() != device) catch_up(tensor.device());
  Call call(arguments, device);
  std::optional<BorrowedGenerator> random;
  if (op.hasTag(at::Tag::nondeterministic_seeded))
    random.emplace(call.generator ? *call.generator : at::globalContext().defaultGenerator(device));
  Stack results = call.host_arguments;
  call_cpu_kernel(op, results);
  call.write_back();
  for (IValue& result : results) result = map_tensors(result, [&](const Tensor& t) { return call.raise(t); });
  return results;
}

// A graph's node holds addresses, and keeps no tensor alive.
struct Node {
  OperatorHandle op;
  Stack arguments;
  std::vector<Tensor> outputs;

  static void replay(void* data) {
    const Unobserved unobserved;
    const Node& node = *static_cast<Node*>(data);
    Stack results = node.arguments;
    try {
      node.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &results);
    } catch (const c10::Error&) {  // The shapes were checked in the capture, so it is about a value.
      return cudasim_set_sticky_error(CUDA_ERROR_ASSERT);
    }
    const std::vector<Tensor> values = tensors_in(results);
    for (size_t i = 0; i < values.size(); ++i)
      if (values[i].data_ptr() != node.outputs[i].data_ptr()) node.outputs[i].copy_(values[i]);
  }
};

// Captured work must not run, so a rehearsal on zeros gives the shapes of the results.
Stack capture(const OperatorHandle& op, const Stack& arguments, c10::Device device) {
  Call call(arguments, device);
  std::map<c10::TensorImpl*, Tensor> stands_for;
  Stack results;
  for (const IValue& argument : call.host_arguments) {
    results.push_back(map_tensors(argument, [&](const Tensor& host) {
      if (host.unsafeGetTensorImpl()->is_wrapped_number()) return host;
      Tensor zeros = host.clone().zero_();
      return stands_for[zeros.unsafeGetTensorImpl()] = host, zeros;
    }));
  }
  const Stack kept_alive = results;
  call_cpu_kernel(op, results);
  auto* node = new Node{op, call.host_arguments, {}};
  for (IValue& result : results) {
    result = map_tensors(result, [&](const Tensor& rehearsed) {
      const auto argument = stands_for.find(rehearsed.unsafeGetTensorImpl());
      Tensor output = call.raise(argument == stands_for.end() ? rehearsed : argument->second);
      return node->outputs.push_back(on_host(output)), output;
    });
  }
  C10_CUDA_CHECK(cudaLaunchHostFunc(c10::cuda::getCurrentCUDAStream(), Node::replay, node));
  return results;
}

void run_on_host(const OperatorHandle& op, Stack* stack) {
  const Unobserved unobserved;
  const Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const c10::Device device = device_of(op, arguments);
  const c10::cuda::CUDAGuard guard(device);
  for (IValue& result : (is_capturing() ? capture : run_now)(op, arguments, device))
    stack->push_back(std::move(result));
}

// Only a strided or converting copy within the GPUs needs a kernel. The others stay real, lazy copies.
void copy(const OperatorHandle& op, Stack* stack) {
  const Tensor &to = torch::jit::peek(*stack, 0, 3).toTensor(), &from = torch::jit::peek(*stack, 1, 3).toTensor();
  const bool plain = to.dtype() == from.dtype() && to.sizes() == from.sizes() && to.is_contiguous() &&
                     from.is_contiguous() && to.is_conj() == from.is_conj() && to.is_neg() == from.is_neg();
  if (to.is_cuda() && from.is_cuda() && !plain) return run_on_host(op, stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

bool needs_cpu_kernel(const OperatorHandle& op) {
  const std::string& name = op.schema().name();
  // These choose a CUDA library without going through the dispatcher.
  if (name == "aten::convolution" || name == "aten::convolution_backward") return true;
  if (!name.starts_with("aten::") || kKept.contains(name) || op.hasTag(at::Tag::inplace_view)) return false;
  for (const c10::Argument& result : op.schema().returns())
    if (result.alias_info() && !result.alias_info()->isWrite()) return false;
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) &&
         op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

bool replace_kernels() {
  Silence silence;  // torch warns when a kernel is overridden.
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  auto* library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && needs_cpu_kernel(*op))
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_host>());
  }
  library->impl("copy_", torch::CppFunction::makeFromBoxedFunction<copy>());

  at::Context& context = at::globalContext();
  context.setUserEnabledCuDNN(false);
  context.setSDPUseFlash(false);
  context.setSDPUseMemEfficient(false);
  context.setSDPUseCuDNN(false);
  return true;
}

[[maybe_unused]] const bool replaced = replace_kernels();

}  // namespace
