// The steps of batch normalisation that SyncBatchNorm runs between its
// collectives. Statistics are for each channel, and in at least float32.
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "ATen/TensorOperators.h"
#include "ATen/ops/full.h"
#include "ATen/ops/where.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/cpu_execution.h"
#include "accel/sim/torch/operators/operators.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

// As [channels, values].
Tensor ByChannel(const Tensor& batch) {
  return batch.transpose(0, 1).flatten(1).to(
      c10::promoteTypes(batch.scalar_type(), c10::kFloat));
}

Tensor AsBatch(const Tensor& by_channel, const Tensor& like) {
  Tensor batch = like.new_empty_strided(
      like.sizes(), like.contiguous(like.suggest_memory_format()).strides());
  batch.transpose(0, 1).copy_(by_channel.view(like.transpose(0, 1).sizes()));
  return batch;
}

Tensor Column(const Tensor& per_channel) { return per_channel.unsqueeze(1); }

std::tuple<Tensor, Tensor> BatchStatistics(const Tensor& input,
                                           double epsilon) {
  const Tensors results = RunOnHost(
      "aten::batch_norm_stats", {input}, {},
      [&](const Tensors& host, const Tensors&) {
        const Tensor values = ByChannel(host[0]);
        return Tensors{values.mean(1),
                       (values.var(1, /*unbiased=*/false) + epsilon).rsqrt()};
      });
  return {results[0], results[1]};
}

// Each row of `means` and `inverses` is one rank's.
std::tuple<Tensor, Tensor> GatherWithCounts(
    const Tensor& /*input*/, const Tensor& means, const Tensor& inverses,
    const MaybeTensor& running_mean, const MaybeTensor& running_variance,
    double momentum, double epsilon, const Tensor& counts) {
  const Tensors running = {running_mean.value_or(Tensor()),
                           running_variance.value_or(Tensor())};
  const Tensors results = RunOnHost(
      "aten::batch_norm_gather_stats", {means, inverses, counts}, running,
      [&](const Tensors& host, const Tensors& updated) {
        const Tensor count = Column(host[2]).to(means.scalar_type()),
                     total = count.sum();
        const Tensor mean = (host[0] * count).sum(0) / total;
        const Tensor squares = at::where(count > 0,
                                         count * (host[1].pow(-2) - epsilon +
                                                  (host[0] - mean).square()),
                                         0)
                                   .sum(0);
        if (updated[0].defined())
          updated[0].mul_(1 - momentum).add_(mean, momentum);
        if (updated[1].defined())
          updated[1].mul_(1 - momentum).add_(squares / (total - 1), momentum);
        return Tensors{mean, (squares / total + epsilon).rsqrt()};
      });
  return {results[0], results[1]};
}

std::tuple<Tensor, Tensor> Gather(const Tensor& input, const Tensor& means,
                                  const Tensor& inverses,
                                  const MaybeTensor& running_mean,
                                  const MaybeTensor& running_variance,
                                  double momentum, double epsilon,
                                  int64_t count) {
  return GatherWithCounts(input, means, inverses, running_mean,
                          running_variance, momentum, epsilon,
                          at::full({means.size(0)}, count, means.options()));
}

Tensor Normalize(const Tensor& input, const MaybeTensor& weight,
                 const MaybeTensor& bias, const Tensor& mean,
                 const Tensor& inverse, double /*epsilon*/) {
  const Tensors reads = {input, mean, inverse, weight.value_or(Tensor()),
                         bias.value_or(Tensor())};
  return RunOnHost("aten::batch_norm_elemt", reads, {},
                   [](const Tensors& host, const Tensors&) {
                     const Tensor values =
                         (ByChannel(host[0]) - Column(host[1])) *
                         Column(host[2]);
                     if (host[3].defined()) values.mul_(Column(host[3]));
                     if (host[4].defined()) values.add_(Column(host[4]));
                     return Tensors{AsBatch(values, host[0])};
                   })[0];
}

std::tuple<Tensor, Tensor, Tensor, Tensor> ReduceGradients(
    const Tensor& grad, const Tensor& input, const Tensor& mean,
    const Tensor& inverse, const MaybeTensor& weight, bool for_input,
    bool for_weight, bool for_bias) {
  const Tensors results = RunOnHost(
      "aten::batch_norm_backward_reduce", {grad, input, mean, inverse}, {},
      [&](const Tensors& host, const Tensors&) {
        const Tensor sum = ByChannel(host[0]).sum(1);
        const Tensor centred_sum =
            (ByChannel(host[0]) * (ByChannel(host[1]) - Column(host[2])))
                .sum(1);
        return Tensors{
            for_input ? sum : Tensor(), for_input ? centred_sum : Tensor(),
            for_weight
                ? (centred_sum * host[3]).to(weight.value().scalar_type())
                : Tensor(),
            for_bias ? sum.clone().to(weight.value().scalar_type()) : Tensor()};
      });
  return {results[0], results[1], results[2], results[3]};
}

Tensor InputGradient(const Tensor& grad, const Tensor& input,
                     const Tensor& mean, const Tensor& inverse,
                     const MaybeTensor& weight, const Tensor& sum,
                     const Tensor& centred_sum, const Tensor& counts) {
  const Tensors reads = {
      grad, input,       mean,  inverse, weight.value_or(Tensor()),
      sum,  centred_sum, counts};
  return RunOnHost(
      "aten::batch_norm_backward_elemt", reads, {},
      [](const Tensors& host, const Tensors&) {
        const Tensor total = host[7].sum(),
                     centred = ByChannel(host[1]) - Column(host[2]);
        const Tensor values =
            ByChannel(host[0]) - Column(host[5] / total) -
            centred * Column(host[3].square() * host[6] / total);
        return Tensors{AsBatch(
            values * Column(host[4].defined() ? host[3] * host[4] : host[3]),
            host[1])};
      })[0];
}

}  // namespace

void RegisterSyncBatchNormOperators(torch::Library& library) {
  library.impl("batch_norm_stats", TORCH_FN(BatchStatistics));
  library.impl("batch_norm_gather_stats", TORCH_FN(Gather));
  library.impl("batch_norm_gather_stats_with_counts",
               TORCH_FN(GatherWithCounts));
  library.impl("batch_norm_elemt", TORCH_FN(Normalize));
  library.impl("batch_norm_backward_reduce", TORCH_FN(ReduceGradients));
  library.impl("batch_norm_backward_elemt", TORCH_FN(InputGradient));
}

}  // namespace accel::sim::internal
