#include "accel/sim/torch/operators/attention_math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ATen/TensorOperators.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/empty_like.h"
#include "ATen/ops/ones.h"
#include "ATen/ops/scalar_tensor.h"

#include "accel/sim/torch/operators/dropout_factors.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// The total of a row of huge negative scores rounds to the largest of them,
// and the weights then add up to more than 1 unless that is corrected.
Tensor Weights(const Tensor& scores, const Tensor& totals,
               bool corrects = true) {
  const Tensor weights = scores.sub_(totals.unsqueeze(-1)).exp_();
  return corrects
             ? weights.div_(weights.sum(-1, /*keepdim=*/true).clamp_min_(1))
             : weights;
}

}  // namespace

AttentionMath::AttentionMath(const Tensor& query, const Tensor& key,
                             const Tensor& value, const Tensor& bias,
                             AttentionSettings settings)
    : settings_(std::move(settings)),
      key_heads_(key.size(1)),
      query_(query.to(c10::kFloat).contiguous()),
      key_(ForEachHead(key)),
      value_(ForEachHead(value)),
      scale_(settings_.scale.value_or(1 / std::sqrt(query_.size(3)))) {
  if (bias.defined()) bias_ = bias.expand(ScoreSizes());
  if (settings_.keys_before < 0 && settings_.keys_after < 0) return;
  const int64_t rows = query_.size(2), columns = key_.size(2);
  const int64_t own = settings_.aligns_ends ? columns - rows : 0;
  const Tensor is_seen = at::ones({rows, columns}, c10::kBool);
  if (settings_.keys_after >= 0) is_seen.tril_(own + settings_.keys_after);
  if (settings_.keys_before >= 0) is_seen.triu_(own - settings_.keys_before);
  is_hidden_ = is_seen.logical_not_();
}

// Several heads may share a key and a value.
Tensor AttentionMath::ForEachHead(const Tensor& shared) const {
  const int64_t sharers = query_.size(1) / shared.size(1);
  const Tensor wide = shared.to(c10::kFloat);
  return sharers == 1 ? wide.contiguous() : wide.repeat_interleave(sharers, 1);
}

std::vector<int64_t> AttentionMath::ScoreSizes() const {
  return {query_.size(0), query_.size(1), query_.size(2), key_.size(2)};
}

// Calls visit(piece), where piece(tensor) is the part of a tensor to work on.
template <typename Visit>
void AttentionMath::ForEachPiece(Visit visit) const {
  constexpr int64_t kScoresAtOnce = 1 << 22;
  const int64_t heads = std::max<int64_t>(
      kScoresAtOnce / std::max<int64_t>(query_.size(2) * key_.size(2), 1), 1);
  const int64_t items =
      std::max<int64_t>(heads / std::max<int64_t>(query_.size(1), 1), 1);
  for (int64_t item = 0; item < query_.size(0); item += items) {
    for (int64_t head = 0; head < query_.size(1); head += heads)
      visit([=](const Tensor& whole) {
        return whole.slice(0, item, item + items).slice(1, head, head + heads);
      });
  }
}

template <typename Piece>
Tensor AttentionMath::Scores(Piece piece) const {
  Tensor scores = piece(query_).matmul(piece(key_).mT()).mul_(scale_);
  if (bias_.defined()) scores.add_(piece(bias_));
  if (is_hidden_.defined()) scores.masked_fill_(is_hidden_, kMasked);
  return scores;
}

// What to multiply the weights by.
Tensor AttentionMath::DrawDropout(const Tensor& weights) const {
  return settings_.dropout == 0
             ? at::scalar_tensor(1, c10::kFloat)
             : DropoutFactors(weights, settings_.dropout, settings_.generator);
}

Tensor AttentionMath::Forward(const Tensor& output) const {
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

AttentionMath::Gradients AttentionMath::Backward(const Tensor& grad,
                                                 const Tensor& output,
                                                 const Tensor& totals,
                                                 const Tensor& totals_grad,
                                                 bool for_bias) const {
  Gradients grads = {
      at::empty_like(query_), at::empty_like(key_), at::empty_like(value_),
      for_bias ? at::empty(ScoreSizes(), c10::kFloat) : Tensor()};
  ForEachPiece([&](auto piece) {
    const Tensor d_output = piece(grad).to(c10::kFloat);
    const Tensor weights = Weights(Scores(piece), piece(totals),
                                   !settings_.has_cudas_gradient_error);
    const Tensor kept = DrawDropout(weights);
    const Tensor of_row = (d_output * piece(output)).sum(-1);
    if (totals_grad.defined()) of_row.sub_(piece(totals_grad));
    const Tensor d_scores = d_output.matmul(piece(value_).mT())
                                .mul_(kept)
                                .sub_(of_row.unsqueeze(-1))
                                .mul_(weights);
    piece(grads.query).copy_(d_scores.matmul(piece(key_)).mul_(scale_));
    piece(grads.key).copy_(d_scores.mT().matmul(piece(query_)).mul_(scale_));
    piece(grads.value).copy_(weights.mul_(kept).mT().matmul(d_output));
    if (for_bias) piece(grads.scores).copy_(d_scores);
  });
  if (key_heads_ == query_.size(1)) return grads;
  for (Tensor* shared : {&grads.key, &grads.value})
    *shared = shared->unflatten(1, {key_heads_, -1}).sum(2);
  return grads;
}

}  // namespace accel::sim::internal
