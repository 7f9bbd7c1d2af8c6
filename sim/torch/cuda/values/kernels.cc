#include "accel/sim/torch/cuda/values/kernels.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "ATen/TensorOperators.h"
#include "ATen/ops/arange.h"
#include "ATen/ops/mul.h"
#include "ATen/ops/ones_like.h"
#include "ATen/ops/searchsorted.h"
#include "absl/strings/strip.h"

#include "accel/sim/torch/operators/dropout_factors.h"
#include "accel/sim/torch/operators/fused.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;

// For a function that has the operator's own signature.
template <auto kFunction>
Tensors InSinglePrecision(const ValueCall& call) {
  return CallAt(
      Precision::kSingle, call.op, call.facts, call.values(),
      [](const c10::OperatorHandle& op, torch::jit::Stack* stack) {
        c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(*kFunction))
            .callBoxed(op, {}, stack);
      });
}

// A mask's bytes convert faster than its Booleans do.
Tensor AsBytes(const Tensor& mask) {
  return mask.scalar_type() == c10::kBool ? mask.view(c10::kByte) : mask;
}

Tensors Dropped(const ValueCall& call, double probability) {
  const Tensor& input = call.values()[0].toTensor();
  const Tensor factors = DropoutFactors(input, probability, call.generator);
  Tensor output = call.results[0];
  at::mul_out(output, input, factors);
  AsBytes(call.results[1]).copy_(factors.sign_());
  return {};
}

Tensors NativeDropout(const ValueCall& call) {
  const Tensor input = call.TensorNamed("input");
  if (!call["train"].toOptional<bool>().value_or(true))
    return {input, at::ones_like(input, c10::kBool)};
  return Dropped(call, call["p"].toDouble());
}

// This one is given the probability of keeping an element.
Tensors FusedDropout(const ValueCall& call) {
  return Dropped(call, 1 - call["p"].toDouble());
}

Tensors MaskedScale(const ValueCall& call) {
  call.results[0]
      .copy_(AsBytes(call.TensorNamed("mask")))
      .mul_(call.values()[0].toTensor())
      .mul_(call["scale"].toDouble());
  return {};
}

// The CPU's adds a row's gradients in turn, which loses two digits when label
// smoothing makes them equal. CUDA's adds them in a tree, as sum does.
Tensors LogSoftmaxBackward(const ValueCall& call) {
  const Tensor& result = call.results[0];
  if (result.scalar_type() != c10::kFloat) return call.CallCpu();
  const Tensor gradient = call.TensorNamed("grad_output");
  result.copy_(call.TensorNamed("output"))
      .exp_()
      .mul_(gradient.sum(call["dim"].toInt(), /*keepdim=*/true).neg_())
      .add_(gradient);
  return {};
}

// The CPU's takes no complex numbers.
Tensors NanSum(const ValueCall& call) {
  const Tensor input = call.TensorNamed("self");
  if (!input.is_complex() && !call.results[0].is_complex())
    return call.CallCpu();
  const Tensor wide = input.to(c10::kComplexDouble);
  return {wide.masked_fill(wide.isnan(), 0)
              .sum(call["dim"].toOptional<std::vector<int64_t>>().value_or(
                  std::vector<int64_t>()))};
}

// The CPU's forward pass keeps a buffer, and CUDA's keeps none.
Tensors LogSigmoidBackward(const ValueCall& call) {
  const Tensor input = call.TensorNamed("self");
  const Tensor wide =
      input.to(c10::promoteTypes(input.scalar_type(), c10::kFloat));
  return {call.TensorNamed("grad_output") * wide.neg().sigmoid_()};
}

// Outside training, CUDA saves the running statistics, and the CPU saves none.
Tensors BatchNorm(const ValueCall& call) {
  const Tensor mean = call.TensorNamed("running_mean");
  if (call["training"].toBool() || !mean.defined()) return call.CallCpu();
  const Tensor inverse = (call.TensorNamed("running_var").to(c10::kDouble) +
                          call["eps"].toDouble())
                             .rsqrt();
  if (!call.op.schema().arguments().back().is_out())
    return {call.CallCpu()[0], mean, inverse};
  torch::jit::Stack arguments = call.values();
  for (size_t i = arguments.size() - 2; i < arguments.size(); ++i)
    arguments[i] = arguments[i].toTensor().new_empty({0});
  CallAt(call.precision, call.op, call.facts, arguments);
  return {Tensor(), mean, inverse};
}

// CUDA always says which bag each index is in, and how full each bag is. The
// CPU does so only where its own backward pass needs that.
Tensors EmbeddingBag(const ValueCall& call) {
  const Tensors on_cpu = call.CallCpu();
  const Tensor indices = call.TensorNamed("indices");
  const Tensor bags =
      at::searchsorted(call.TensorNamed("offsets").to(c10::kLong).contiguous(),
                       at::arange(indices.numel(), c10::kLong),
                       /*out_int32=*/false, /*right=*/true) -
      1;
  const Tensor sizes =
      bags.new_zeros({call.TensorNamed("offsets").numel()})
          .index_add_(0, bags,
                      (indices != call["padding_idx"].toInt()).to(c10::kLong));
  return {on_cpu[0], bags, sizes.narrow(0, 0, call.results[2].numel()),
          on_cpu[3]};
}

// Only CUDA can factor with no pivoting. Returns L and U in one matrix, with
// zeros where a pivot of zero left no number.
Tensor FactoredInOrder(const Tensor& matrix) {
  const Tensor both = matrix.clone();
  for (int64_t i = 0; i < std::min(both.size(-2), both.size(-1)); ++i) {
    const Tensor row = both.narrow(-2, i, 1), below = both.slice(-2, i + 1);
    const Tensor multiples = below.narrow(-1, i, 1).div_(row.narrow(-1, i, 1));
    below.slice(-1, i + 1).sub_(multiples * row.slice(-1, i + 1));
  }
  return both.masked_fill_(both.isnan(), 0);
}

Tensors LuFactor(const ValueCall& call) {
  if (call["pivot"].toBool()) return call.CallCpu();
  const Tensor both = FactoredInOrder(call.TensorNamed("A"));
  const Tensor is_zero = both.diagonal(0, -2, -1) == 0;
  TORCH_CHECK_LINALG(
      !call["check_errors"].toBool() || !is_zero.any().item<bool>(),
      "torch.linalg.lu_factor_ex: a pivot is zero");
  const Tensor rows = at::arange(1, is_zero.size(-1) + 1, c10::kLong);
  return {both, rows.expand_as(is_zero),
          (is_zero.to(c10::kByte).argmax(-1) + 1) * is_zero.any(-1)};
}

Tensors Lu(const ValueCall& call) {
  if (call["pivot"].toBool()) return call.CallCpu();
  const Tensor both = FactoredInOrder(call.TensorNamed("A"));
  const int64_t rank = std::min(both.size(-2), both.size(-1));
  const Tensor lower = both.narrow(-1, 0, rank).tril(-1);
  lower.diagonal(0, -2, -1).fill_(1);
  return {Tensor(), lower, both.narrow(-2, 0, rank).triu()};
}

ValueKernels AllKernels() {
  ValueKernels kernels = {
      {"_embedding_bag", EmbeddingBag},
      {"_embedding_bag_forward_only", EmbeddingBag},
      {"_fused_dropout", FusedDropout},
      {"_fused_rms_norm_backward", InSinglePrecision<RmsNormGradients>},
      {"_log_softmax_backward_data", LogSoftmaxBackward},
      {"_masked_scale", MaskedScale},
      {"_native_batch_norm_legit", BatchNorm},
      {"_thnn_fused_gru_cell", InSinglePrecision<GruCell>},
      {"_thnn_fused_gru_cell_backward", InSinglePrecision<GruCellBackward>},
      {"_thnn_fused_lstm_cell", InSinglePrecision<LstmCell>},
      {"_thnn_fused_lstm_cell_backward_impl",
       InSinglePrecision<LstmCellBackward>},
      {"linalg_lu", Lu},
      {"linalg_lu_factor_ex", LuFactor},
      {"log_sigmoid_backward", LogSigmoidBackward},
      {"nansum", NanSum},
      {"native_batch_norm", BatchNorm},
      {"native_dropout", NativeDropout},
      {"native_dropout_backward", MaskedScale}};
  AddAttentionKernels(kernels);
  AddDistributionKernels(kernels);
  AddProductKernels(kernels);
  AddSyncBatchNormKernels(kernels);
  return kernels;
}

}  // namespace

ValueKernel ValueKernelFor(const c10::OperatorName& name) {
  static const auto* const kKernels = new ValueKernels(AllKernels());
  for (const std::string& key : {c10::toString(name), name.name}) {
    const auto found = kKernels->find(absl::StripPrefix(key, "aten::"));
    if (found != kKernels->end()) return found->second;
  }
  return nullptr;
}

// CUDA leaves a division by zero undefined. Its hardware sets every bit.
Tensors IntegerQuotient(const ValueCall& call) {
  const Tensor divisor = call.TensorNamed("other");
  const Tensor is_zero = divisor == 0;
  if (!is_zero.any().item<bool>()) return call.CallCpu();
  Tensor ones = divisor.masked_fill(is_zero, 1);
  if (divisor.unsafeGetTensorImpl()->is_wrapped_number())
    ones.unsafeGetTensorImpl()->set_wrapped_number(true);
  torch::jit::Stack arguments = call.values();
  arguments[1] = ones;
  const Tensor fresh =
      CallAt(call.precision, call.op, call.facts, arguments)[0];
  const Tensor& result = fresh.defined() ? fresh : call.results[0];
  return {result.bitwise_or_(is_zero.to(result.scalar_type()).neg_())};
}

}  // namespace accel::sim::internal
