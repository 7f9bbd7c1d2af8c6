#include "accel/sim/torch/cuda/capturable_operators.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>

#include "accel/sim/shims/cuda/capture.h"
#include "accel/sim/shims/cuda/idle_run.h"
#include "accel/sim/torch/cuda/captured_call.h"
#include "accel/sim/torch/cuda/cuda_front_end.h"
#include "accel/sim/torch/cuda/mapped_tensors.h"
#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/operators/three_step_operator.h"

namespace accel::sim::internal {
namespace {

std::optional<StreamRef> CapturingStreamOf(
    c10::ArrayRef<c10::IValue> arguments) {
  // What a captured kernel calls is part of its node.
  if (&GetFrontEnd() != &CudaFrontEnd()) return std::nullopt;
  std::optional<StreamRef> capturing;
  const auto look_at = [&capturing](c10::Device device) {
    if (capturing || !device.is_cuda()) return;
    const StreamRef stream = CudaFrontEnd().CurrentStreamOn(device);
    if (cuda::IsCapturing(stream)) capturing = stream;
  };
  for (const c10::IValue& value : arguments) {
    if (value.isDevice()) look_at(value.toDevice());
    ForEachTensor(value,
                  [&](const at::Tensor& tensor) { look_at(tensor.device()); });
  }
  return capturing;
}

bool IsCopy(const c10::OperatorHandle& op) {
  return op.operator_name().name == "aten::copy_" &&
         op.operator_name().overload_name.empty();
}

template <typename Kernel>
void RunOrCapture(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  const Kernel& kernel) {
  if (!cuda::IsAnyCapturing()) return kernel(stack);
  const size_t count = op.schema().arguments().size();
  const std::optional<StreamRef> stream =
      CapturingStreamOf(torch::jit::last(stack, count));
  if (!stream) return kernel(stack);
  torch::jit::Stack own = torch::jit::pop(stack, count);
  CaptureCall(*stream, own, kernel, IsCopy(op));
  std::ranges::move(own, std::back_inserter(stack));
}

template <typename Kernel>
void RunOrCaptureWithMapped(const c10::OperatorHandle& op,
                            torch::jit::Stack& stack, const Kernel& kernel) {
  WithMappedTensors(torch::jit::last(stack, op.schema().arguments().size()),
                    [&] { RunOrCapture(op, stack, kernel); });
}

// The CUDA kernel that an operator has when this is made.
class PresentKernel {
 public:
  explicit PresentKernel(const c10::OperatorHandle& op)
      : kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    kernel_.callBoxed(op, keys, stack);
  }

 private:
  const c10::SafeKernelFunction kernel_;
};

template <typename Kernel>
class Capturable final : public c10::OperatorKernel {
 public:
  static torch::CppFunction For(const c10::OperatorHandle& op) {
    return torch::CppFunction::makeFromBoxedFunctor(
        std::make_unique<Capturable>(op));
  }

  explicit Capturable(const c10::OperatorHandle& op) : kernel_(op) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    // Inside an operator's CUDA code, a copy is PyTorch's own too.
    if (cuda::IdleRun::Current() != nullptr && IsCopy(op))
      return op.callBoxedForDispatchKey(
          c10::DispatchKey::CompositeExplicitAutograd, *stack);
    RunOrCaptureWithMapped(op, *stack,
                           [this, op, keys](torch::jit::Stack& values) {
                             kernel_(op, keys, &values);
                           });
  }

 private:
  const Kernel kernel_;
};

}  // namespace

torch::CppFunction CapturableCpuKernel(const c10::OperatorHandle& op) {
  return Capturable<ThreeStepOperator>::For(op);
}

torch::CppFunction CapturablePresentKernel(const c10::OperatorHandle& op) {
  return Capturable<PresentKernel>::For(op);
}

void RunOrCaptureOnCpu(const ThreeStepOperator& kernel,
                       const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       torch::jit::Stack* stack) {
  RunOrCapture(op, *stack, [&kernel, op, keys](torch::jit::Stack& values) {
    kernel(op, keys, &values);
  });
}

void RunOrCaptureOnParts(const c10::OperatorHandle& op,
                         torch::jit::Stack* stack) {
  RunOrCaptureWithMapped(op, *stack, [op](torch::jit::Stack& values) {
    RunOnPartsOnCpu(op, &values);
  });
}

}  // namespace accel::sim::internal
