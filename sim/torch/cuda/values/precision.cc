#include "accel/sim/torch/cuda/values/precision.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "ATen/ops/view_as_real.h"

#include "accel/sim/torch/operators/boxed_values.h"
#include "accel/sim/torch/operators/footprint.h"

namespace accel::sim::internal {
namespace {

c10::ScalarType Widened(c10::ScalarType type, Precision precision,
                        c10::ScalarType first) {
  const bool is_complex = c10::isComplexType(type);
  const bool is_inexact = is_complex || c10::isFloatingType(type);
  if (precision == Precision::kDouble && (is_inexact || type == first))
    return is_complex ? c10::kComplexDouble : c10::kDouble;
  const c10::ScalarType single = is_complex ? c10::kComplexFloat : c10::kFloat;
  return is_inexact && c10::elementSize(type) < c10::elementSize(single)
             ? single
             : type;
}

// Returns each tensor that is written, with its wider copy.
std::vector<std::pair<at::Tensor, at::Tensor>> Widen(
    Precision precision, const c10::FunctionSchema& schema,
    const OperatorFacts& facts, torch::jit::Stack& arguments) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  c10::ScalarType first = c10::ScalarType::Undefined;
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = arguments[i];
    const std::string& name = schema.arguments()[i].name();
    if (name == "half_to_float") value = false;
    if (value.isInt() && name.ends_with("dtype"))
      value = Widened(value.toScalarType(), precision, first);
    const Action action = ActionOf(facts, arguments, facts.roles[i]);
    ChangeTensors(value, [&](at::Tensor& tensor) {
      if (first == c10::ScalarType::Undefined) first = tensor.scalar_type();
      const c10::ScalarType wide =
          Widened(tensor.scalar_type(), precision, first);
      if (wide == tensor.scalar_type()) return;
      const at::Tensor narrow = std::exchange(tensor, tensor.to(wide));
      if (action == Action::kWrites) written.emplace_back(narrow, tensor);
    });
  }
  return written;
}

// TF32 keeps ten bits of the mantissa, and rounds a tie away from zero.
at::Tensor RoundedToTf32(const at::Tensor& matrix) {
  constexpr int32_t kLastBit = 1 << 13;
  const at::Tensor rounded = matrix.clone();
  (rounded.is_complex() ? at::view_as_real(rounded) : rounded)
      .view(c10::kInt)
      .add_(kLastBit / 2)
      .bitwise_and_(-kLastBit);
  return matrix.where(matrix.isnan(), rounded);
}

}  // namespace

Tensors TensorsAmong(c10::ArrayRef<c10::IValue> values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() || value.isNone()) {
      tensors.push_back(value.isNone() ? at::Tensor() : value.toTensor());
    } else if (value.isTensorList()) {
      for (const c10::IValue& item : value.toListRef())
        tensors.push_back(item.toTensor());
    }
  }
  return tensors;
}

void CallCpuKernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

Tensors CallAt(Precision precision, const c10::OperatorHandle& op,
               const OperatorFacts& facts, torch::jit::Stack arguments,
               c10::BoxedKernel::BoxedKernelFunction* kernel) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  if (precision != Precision::kAsGiven)
    written = Widen(precision, op.schema(), facts, arguments);
  kernel(op, &arguments);
  for (const auto& [narrow, wide] : written) {
    if (narrow.numel() > 0) narrow.copy_(wide.reshape(narrow.sizes()));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op.schema().returns()[i].alias_info() != nullptr)
      arguments[i] = c10::IValue();
  }
  return TensorsAmong(arguments);
}

void RoundFactorsToTf32(const c10::FunctionSchema& schema,
                        torch::jit::Stack& arguments) {
  // What is added to the product comes before them.
  std::vector<c10::IValue*> factors;
  for (size_t i = arguments.size(); factors.size() < 2 && i-- > 0;) {
    if (!arguments[i].isTensor() || schema.arguments()[i].is_out()) continue;
    const at::Tensor& matrix = arguments[i].toTensor();
    // cuBLAS multiplies vectors without tensor cores.
    if (matrix.dim() < 2 || matrix.size(-1) == 1 || matrix.size(-2) == 1)
      return;
    if (c10::toRealValueType(matrix.scalar_type()) != c10::kFloat) return;
    factors.push_back(&arguments[i]);
  }
  for (c10::IValue* factor : factors)
    *factor = RoundedToTf32(factor->toTensor());
}

}  // namespace accel::sim::internal
