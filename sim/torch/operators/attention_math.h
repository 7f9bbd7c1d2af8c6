#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ATen/core/Generator.h"
#include "ATen/core/Tensor.h"

namespace accel::sim::internal {

struct AttentionSettings {
  // By default, the inverse root of a query's length.
  std::optional<double> scale;
  // How many keys before and after its own a query sees. Negative means all.
  int64_t keys_before = -1;
  int64_t keys_after = -1;
  // Whether the last query lines up with the last key, and not the first with
  // the first.
  bool aligns_ends = false;
  double dropout = 0;
  // Both passes must start from the same state.
  at::Generator generator;
  // Whether a row of huge negative scores gets too large a gradient, as it does
  // from CUDA's kernels.
  bool has_cudas_gradient_error = false;
};

// The plain formula in float32 on CPU tensors of [batch, head, position,
// feature]. It goes a few heads at a time, to bound the host's memory.
class AttentionMath {
 public:
  // The bias may be undefined.
  AttentionMath(const at::Tensor& query, const at::Tensor& key,
                const at::Tensor& value, const at::Tensor& bias,
                AttentionSettings settings);

  // Fills in the output, and returns each row's log-sum-exp.
  at::Tensor Forward(const at::Tensor& output) const;

  struct Gradients {
    at::Tensor query, key, value, scores;
  };
  // That of the scores is given only `for_bias`. The log-sum-exp's own gradient
  // may be undefined.
  Gradients Backward(const at::Tensor& grad, const at::Tensor& output,
                     const at::Tensor& totals, const at::Tensor& totals_grad,
                     bool for_bias) const;

 private:
  at::Tensor ForEachHead(const at::Tensor& shared) const;
  std::vector<int64_t> ScoreSizes() const;
  template <typename Visit>
  void ForEachPiece(Visit visit) const;
  template <typename Piece>
  at::Tensor Scores(Piece piece) const;
  at::Tensor DrawDropout(const at::Tensor& weights) const;

  const AttentionSettings settings_;
  const int64_t key_heads_;
  const at::Tensor query_;
  const at::Tensor key_;
  const at::Tensor value_;
  const double scale_;
  at::Tensor bias_;
  at::Tensor is_hidden_;
};

}  // namespace accel::sim::internal
