// CUDA's three fused kernels for attention. Like them, these take device memory
// only for the output and for each row's log-sum-exp, and the backward pass
// works the probabilities out again.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "ATen/CPUGeneratorImpl.h"
#include "ATen/TensorOperators.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/empty_like.h"
#include "ATen/ops/ones.h"
#include "ATen/ops/scalar_tensor.h"
#include "ATen/ops/zeros.h"
#include "absl/strings/match.h"
#include "torch/library.h"

#include "accel/sim/host/pages.h"
#include "accel/sim/torch/operators/arguments_by_name.h"
#include "accel/sim/torch/operators/cpu_execution.h"
#include "accel/sim/torch/operators/dropout.h"
#include "accel/sim/torch/operators/operators.h"
#include "accel/sim/torch/operators/refusals.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

bool IsKernel(const ArgumentsByName& call, std::string_view kind) {
  return absl::StrContains(call.name(), kind);
}

// The plain formula in float32 on CPU tensors of [batch, head, position,
// feature]. It goes a few heads at a time, to bound the host's memory.
class AttentionMath {
 public:
  // `inputs` are the query, key, value and bias.
  AttentionMath(const ArgumentsByName& call, const Tensors& inputs,
                int64_t seed)
      : query_(inputs[0].to(c10::kFloat).contiguous()),
        key_(ForEachHead(inputs[1])),
        value_(ForEachHead(inputs[2])),
        scale_(call["scale"].toOptional<double>().value_or(
            1 / std::sqrt(query_.size(3)))),
        dropout_(call["dropout_p"].toDouble()),
        generator_(at::detail::createCPUGenerator(seed)) {
    const int64_t rows = query_.size(2), columns = key_.size(2);
    if (inputs[3].defined()) bias_ = inputs[3].expand(ScoreSizes());
    // Flash attention lines the last query up with the last key; the others,
    // the first.
    if (call["is_causal"].toBool())
      future_ = at::ones({rows, columns}, c10::kBool)
                    .triu_(IsKernel(call, "flash") ? columns - rows + 1 : 1);
  }

  // Fills in the output, and returns each row's log-sum-exp.
  Tensor Forward(const Tensor& output) {
    const Tensor totals = at::empty(query_.sizes().slice(0, 3), c10::kFloat);
    ForEachPiece([&](auto piece) {
      const Tensor scores = Scores(piece);
      piece(totals).copy_(scores.logsumexp(-1));
      // A row that is wholly masked gives zeros.
      piece(totals).masked_fill_(piece(totals) == kMasked, 0);
      const Tensor weights = Weights(scores, piece(totals));
      piece(output).copy_(
          weights.mul_(DrawDropout(weights)).matmul(piece(value_)));
    });
    return totals;
  }

  // Returns the gradients of the inputs, in float32 and with a key for each
  // head.
  Tensors Backward(const Tensor& grad, const Tensor& output,
                   const Tensor& totals, bool for_bias) {
    Tensors grads = {
        at::empty_like(query_), at::empty_like(key_), at::empty_like(value_),
        for_bias ? at::empty(ScoreSizes(), c10::kFloat) : Tensor()};
    ForEachPiece([&](auto piece) {
      const Tensor d_output = piece(grad).to(c10::kFloat);
      const Tensor weights = Weights(Scores(piece), piece(totals));
      const Tensor kept = DrawDropout(weights);
      const Tensor d_scores =
          d_output.matmul(piece(value_).mT())
              .mul_(kept)
              .sub_((d_output * piece(output)).sum(-1, /*keepdim=*/true))
              .mul_(weights);
      piece(grads[0]).copy_(d_scores.matmul(piece(key_)).mul_(scale_));
      piece(grads[1]).copy_(d_scores.mT().matmul(piece(query_)).mul_(scale_));
      piece(grads[2]).copy_(weights.mul_(kept).mT().matmul(d_output));
      if (for_bias) piece(grads[3]).copy_(d_scores);
    });
    return grads;
  }

 private:
  // Several heads may share a key and a value.
  Tensor ForEachHead(const Tensor& shared) const {
    const int64_t sharers = query_.size(1) / shared.size(1);
    const Tensor wide = shared.to(c10::kFloat);
    return sharers == 1 ? wide.contiguous()
                        : wide.repeat_interleave(sharers, 1);
  }

  std::vector<int64_t> ScoreSizes() const {
    return {query_.size(0), query_.size(1), query_.size(2), key_.size(2)};
  }

  // Calls visit(piece), where piece(tensor) is the part of a tensor to work on.
  template <typename Visit>
  void ForEachPiece(Visit visit) const {
    constexpr int64_t kScoresAtOnce = 1 << 22;
    const int64_t heads = std::max<int64_t>(
        kScoresAtOnce / std::max<int64_t>(query_.size(2) * key_.size(2), 1), 1);
    const int64_t items =
        std::max<int64_t>(heads / std::max<int64_t>(query_.size(1), 1), 1);
    for (int64_t item = 0; item < query_.size(0); item += items) {
      for (int64_t head = 0; head < query_.size(1); head += heads)
        visit([=](const Tensor& whole) {
          return whole.slice(0, item, item + items)
              .slice(1, head, head + heads);
        });
    }
  }

  template <typename Piece>
  Tensor Scores(Piece piece) const {
    Tensor scores = piece(query_).matmul(piece(key_).mT()).mul_(scale_);
    if (bias_.defined()) scores.add_(piece(bias_));
    if (future_.defined()) scores.masked_fill_(future_, kMasked);
    return scores;
  }

  // The total of a row of huge negative scores rounds to the largest of them,
  // and the weights would then add up to more than 1.
  static Tensor Weights(const Tensor& scores, const Tensor& totals) {
    const Tensor weights = scores.sub_(totals.unsqueeze(-1)).exp_();
    return weights.div_(weights.sum(-1, /*keepdim=*/true).clamp_min_(1));
  }

  // What to multiply the weights by. Both passes draw the same numbers.
  Tensor DrawDropout(const Tensor& weights) {
    return dropout_ == 0 ? at::scalar_tensor(1, c10::kFloat)
                         : DropoutFactors(weights, dropout_, generator_);
  }

  const Tensor query_;
  const Tensor key_;
  const Tensor value_;
  const double scale_;
  const double dropout_;
  at::Generator generator_;
  Tensor bias_;
  Tensor future_;
};

Tensors InputsOf(const ArgumentsByName& call) {
  Tensors inputs = {call.TensorNamed("query"), call.TensorNamed("key"),
                    call.TensorNamed("value"), call.TensorNamed("attn_bias")};
  TORCH_CHECK(
      inputs[0].dim() == 4 && inputs[1].dim() == 4 && inputs[2].dim() == 4,
      call.name(), " takes a query, a key and a value of four dimensions");
  return inputs;
}

// The efficient kernel puts positions before heads. The others follow the
// query.
Tensor EmptyOutput(const ArgumentsByName& call, const Tensor& query,
                   const Tensor& value) {
  if (!IsKernel(call, "efficient") && query.size(3) == value.size(3))
    return at::empty_like(query);
  return query
      .new_empty({query.size(0), query.size(2), query.size(1), value.size(3)})
      .transpose(1, 2);
}

// The efficient kernel pads each head's rows, and cuDNN adds a dimension.
Tensor AsKernelKeeps(const ArgumentsByName& call, const Tensor& totals) {
  if (call["compute_log_sumexp"] == c10::IValue(false))
    return totals.new_empty({totals.size(0), totals.size(1), 0});
  if (IsKernel(call, "cudnn")) return totals.unsqueeze(-1);
  if (IsKernel(call, "flash")) return totals;
  const Tensor padded = totals.new_zeros(
      {totals.size(0), totals.size(1), RoundUp(totals.size(2), 32)});
  padded.narrow(2, 0, totals.size(2)).copy_(totals);
  return padded;
}

void AttentionForward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const ArgumentsByName call(op, *stack);
  if (call["return_debug_mask"] == c10::IValue(true))
    RefuseWork(c10::str(call.name(), "'s debug mask"));
  const Tensors inputs = InputsOf(call);
  const Tensors results = RunOnHostWithSeed(
      call.name(), inputs, call["dropout_p"].toDouble() != 0,
      [&](const Tensors& host, int64_t seed) {
        const Tensor output = EmptyOutput(call, host[0], host[2]);
        const Tensor totals =
            output.is_meta()
                ? output.new_empty(output.sizes().slice(0, 3), c10::kFloat)
                : AttentionMath(call, host, seed).Forward(output);
        return Tensors{output, AsKernelKeeps(call, totals),
                       at::scalar_tensor(seed, c10::kLong),
                       at::zeros({}, c10::kLong)};
      });
  if (IsKernel(call, "efficient"))
    return torch::jit::push(*stack, results[0], results[1], results[2],
                            results[3]);
  // These two also return the lengths of sequences, and a mask for debugging.
  torch::jit::push(*stack, results[0], results[1], Tensor(), Tensor(),
                   inputs[0].size(2), inputs[1].size(2), results[2], results[3],
                   inputs[0].new_empty({0}));
}

void AttentionBackward(const c10::OperatorHandle& op,
                       torch::jit::Stack* stack) {
  const ArgumentsByName call(op, *stack);
  const bool is_efficient = IsKernel(call, "efficient");
  const Tensor grad = call.TensorNamed(is_efficient ? "grad_out_" : "grad_out");
  Tensors grads(4);
  if (grad.defined()) {
    Tensors reads = InputsOf(call);
    const bool for_bias = is_efficient && reads[3].defined() &&
                          call["grad_input_mask"].toBoolList()[3];
    reads.insert(reads.end(),
                 {grad, call.TensorNamed("out"), call.TensorNamed("logsumexp"),
                  call.TensorNamed("philox_seed")});
    grads = RunOnHost(
        call.name(), reads, {}, [&](const Tensors& host, const Tensors&) {
          if (host[0].is_meta())
            return Tensors{
                at::empty_like(host[0]), at::empty_like(host[1]),
                at::empty_like(host[2]),
                for_bias ? host[3].new_empty(host[3].sizes()) : Tensor()};
          const Tensor totals =
              host[6].flatten(2).narrow(2, 0, host[0].size(2));
          const int64_t seed =
              call["dropout_p"].toDouble() == 0 ? 0 : host[7].item<int64_t>();
          Tensors results = AttentionMath(call, host, seed)
                                .Backward(host[4], host[5], totals, for_bias);
          for (size_t i = 0; i < 3; ++i) {
            if (results[i].size(1) != host[i].size(1))
              results[i] =
                  results[i].unflatten(1, {host[i].size(1), -1}).sum(2);
            results[i] = at::empty_like(host[i]).copy_(results[i]);
          }
          if (for_bias)
            results[3] = results[3]
                             .sum_to_size(host[3].sizes())
                             .to(host[3].scalar_type());
          return results;
        });
  }
  stack->insert(stack->end(), grads.begin(),
                grads.begin() + std::ssize(op.schema().returns()));
}

}  // namespace

void RegisterAttentionOperators(torch::Library& library) {
  for (const std::string kind : {"flash", "efficient", "cudnn"}) {
    const std::string name = "_scaled_dot_product_" + kind + "_attention";
    library.impl(name.c_str(), Boxed<&AttentionForward>());
    library.impl((name + "_backward").c_str(), Boxed<&AttentionBackward>());
  }
}

}  // namespace accel::sim::internal
