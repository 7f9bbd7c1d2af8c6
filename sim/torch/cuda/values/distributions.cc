// The numbers that a GPU draws for a seed, so that a seeded test meets the data
// that its tolerances were chosen for. Other random operators use the CPU's.
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>

#include "ATen/ops/empty_like.h"
#include "ATen/ops/view_as_real.h"

#include "accel/sim/torch/cuda/values/kernels.h"
#include "accel/sim/torch/cuda/values/philox.h"

namespace accel::sim::internal {
namespace {

template <typename Number>
std::span<Number> ElementsOf(const at::Tensor& dense) {
  return {dense.mutable_data_ptr<Number>(), static_cast<size_t>(dense.numel())};
}

// Each part of a complex number is drawn by itself.
at::Tensor TargetOf(const ValueCall& call) {
  const at::Tensor& result = call.results[0];
  return result.is_complex() ? at::view_as_real(result) : result;
}

// In float32 or float64. It is the target itself if that can hold them.
at::Tensor Reals(const ValueCall& call, Distribution distribution,
                 double shift = 0, double scale = 1) {
  at::Tensor reals = TargetOf(call);
  const c10::ScalarType type =
      reals.scalar_type() == c10::kDouble ? c10::kDouble : c10::kFloat;
  if (reals.scalar_type() != type || !reals.is_non_overlapping_and_dense() ||
      reals.is_neg())
    reals = at::empty_like(reals, type);
  type == c10::kDouble ? DrawReals(call.draw, distribution, shift, scale,
                                   ElementsOf<double>(reals))
                       : DrawReals(call.draw, distribution, shift, scale,
                                   ElementsOf<float>(reals));
  return reals;
}

Tensors Uniform(const ValueCall& call) {
  const at::Tensor target = TargetOf(call);
  const auto rounded = [&target](double bound) {
    return target.new_full({}, bound).item<double>();
  };
  const double from = rounded(call["from"].toDouble());
  const double to = rounded(call["to"].toDouble());
  target.copy_(Reals(call, Distribution::kUniform, from, rounded(to - from)));
  target.masked_fill_(target.eq(to), from);
  return {};
}

Tensors Normal(const ValueCall& call) {
  const double spread =
      call["std"].toDouble() /
      (call.results[0].is_complex() ? std::numbers::sqrt2 : 1);
  TargetOf(call).copy_(
      Reals(call, Distribution::kNormal, call["mean"].toDouble(), spread));
  return {};
}

Tensors Exponential(const ValueCall& call) {
  const at::Tensor fractions = Reals(call, Distribution::kUniform);
  // Callers divide by the result, so it is never 0.
  const double least =
      fractions.scalar_type() == c10::kDouble ? 0x1p-53 : 0x1p-24;
  return {
      fractions.log_().neg_().clamp_min_(least).div_(call["lambd"].toDouble())};
}

Tensors Bernoulli(const ValueCall& call) {
  return {Reals(call, Distribution::kUniform).lt_(call["p"].toDouble())};
}

Tensors RandomInteger(const ValueCall& call) {
  const std::optional<int64_t> to = call["to"].toOptional<int64_t>();
  // Otherwise the bounds depend on the type.
  if (!to || call.results[0].is_floating_point()) return call.CallCpu();
  const at::Tensor integers = at::empty_like(call.results[0], c10::kLong);
  DrawIntegers(call.draw, call["from"].toOptional<int64_t>().value_or(0), *to,
               ElementsOf<int64_t>(integers));
  return {integers};
}

}  // namespace

void AddDistributionKernels(ValueKernels& kernels) {
  kernels.insert({{"bernoulli_.float", Bernoulli},
                  {"exponential_", Exponential},
                  {"normal_", Normal},
                  {"random_.from", RandomInteger},
                  {"random_.to", RandomInteger},
                  {"uniform_", Uniform}});
}

}  // namespace accel::sim::internal
