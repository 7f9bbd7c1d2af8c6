// The values of CUDA's three fused kernels for attention: flash, efficient and
// cuDNN's. Each has several operators, which lay the same things out in
// different ways.
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <string_view>

#include "ATen/CPUGeneratorImpl.h"
#include "absl/strings/match.h"

#include "accel/sim/torch/cuda/values/kernels.h"
#include "accel/sim/torch/operators/attention_math.h"
#include "accel/sim/torch/operators/refusals.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;

bool IsKernel(const ValueCall& call, std::string_view kind) {
  return absl::StrContains(call.name(), kind);
}

Tensor EitherOf(const ValueCall& call, const char* name, const char* other) {
  const Tensor tensor = call.TensorNamed(name);
  return tensor.defined() ? tensor : call.TensorNamed(other);
}

// A batch of equal lengths, or one of the sequences that are packed end to end.
// Its functions give that part of a tensor, as AttentionMath takes it.
class Sequence {
 public:
  static int64_t CountOf(const ValueCall& call) {
    const Tensor starts = QueryStarts(call);
    return starts.defined() ? starts.numel() - 1 : 1;
  }

  Sequence(const ValueCall& call, int64_t number)
      : number_(number),
        is_packed_(QueryStarts(call).defined()),
        has_heads_first_(IsKernel(call, "scaled_dot_product") ||
                         (IsKernel(call, "cudnn") && !is_packed_)),
        pages_(call.TensorNamed("block_table")) {
    const Tensor used = EitherOf(call, "seqused_k", "seqlen_k");
    if (!is_packed_) {
      if (used.defined() || pages_.defined())
        RefuseWork(c10::str(call.name(), " of a padded batch with a cache"));
      return;
    }
    const auto at = [](const Tensor& numbers, int64_t position) {
      return numbers[position].item<int64_t>();
    };
    first_query_ = at(QueryStarts(call), number);
    queries_ = at(QueryStarts(call), number + 1) - first_query_;
    const Tensor starts = EitherOf(call, "cum_seq_k", "cu_seqlens_k");
    if (!pages_.defined()) first_key_ = at(starts, number);
    keys_ = used.defined() ? at(used, number)
                           : at(starts, number + 1) - at(starts, number);
  }

  Tensor OfQueries(const Tensor& whole) const {
    return Part(whole, first_query_, queries_);
  }

  Tensor OfKeys(const Tensor& whole) const {
    if (!pages_.defined()) return Part(whole, first_key_, keys_);
    const int64_t count = (keys_ + whole.size(1) - 1) / whole.size(1);
    return Part(whole.index_select(0, pages_[number_].narrow(0, 0, count))
                    .flatten(0, 1),
                0, keys_);
  }

  // For the log-sum-exp, which may be padded.
  Tensor OfRows(const Tensor& whole, int64_t rows) const {
    if (!whole.defined()) return {};
    if (!is_packed_) return whole.flatten(2).narrow(2, 0, rows);
    return (whole.dim() == 2 ? whole.narrow(1, first_query_, rows)
                             : whole[number_].narrow(1, 0, rows))
        .unsqueeze(0);
  }

 private:
  static Tensor QueryStarts(const ValueCall& call) {
    const Tensor starts = EitherOf(call, "cum_seq_q", "cu_seqlens_q");
    return starts.defined() && starts.numel() > 0 ? starts : Tensor();
  }

  Tensor Part(const Tensor& whole, int64_t first, int64_t count) const {
    if (has_heads_first_) return whole;
    const Tensor batch =
        (whole.dim() == 3 ? whole.unsqueeze(0) : whole).transpose(1, 2);
    return is_packed_ ? batch.narrow(2, first, count) : batch;
  }

  const int64_t number_;
  const bool is_packed_;
  const bool has_heads_first_;
  const Tensor pages_;
  int64_t first_query_ = 0, queries_ = 0, first_key_ = 0, keys_ = 0;
};

AttentionSettings SettingsOf(const ValueCall& call, uint64_t seed) {
  if (call["return_debug_mask"] == c10::IValue(true))
    RefuseWork(c10::str(call.name(), "'s debug mask"));
  for (const char* name : {"alibi_slopes", "q_descale"}) {
    if (call.TensorNamed(name).defined())
      RefuseWork(c10::str(call.name(), " with ", name));
  }
  const auto number = [&call](const char* name, int64_t otherwise) {
    return call[name].toOptional<int64_t>().value_or(otherwise);
  };
  constexpr int64_t kCausalFromEnd = 2;
  const int64_t mask = number("custom_mask_type", 0);
  const bool is_causal = mask != 0 || call["is_causal"] == c10::IValue(true);
  return {
      .scale = call["scale"].toOptional<double>(),
      .keys_before = number("window_size_left", number("window_size", 0) - 1),
      .keys_after = is_causal ? 0 : number("window_size_right", -1),
      .aligns_ends = IsKernel(call, "flash") || mask == kCausalFromEnd ||
                     call.TensorNamed("seqused_k").defined(),
      .dropout = call["dropout_p"].toOptional<double>().value_or(0),
      .generator = at::detail::createCPUGenerator(seed),
      .has_cudas_gradient_error = true};
}

// The kernels work in powers of two. A mask of the least float overflows on the
// way, so a row that has only those gives zeros, and not the values' mean.
Tensor BiasOf(const ValueCall& call) {
  using Limits = std::numeric_limits<float>;
  Tensor bias = EitherOf(call, "attn_bias", "bias");
  if (!bias.defined() || bias.scalar_type() == c10::kHalf) return bias;
  // Most masks are expanded over the heads.
  for (int64_t dim = 0; dim < bias.dim(); ++dim) {
    if (bias.stride(dim) == 0) bias = bias.slice(dim, 0, 1);
  }
  return bias.masked_fill(bias.lt(Limits::lowest() * std::numbers::ln2),
                          -Limits::infinity());
}

AttentionMath MathOf(const ValueCall& call, const Sequence& sequence,
                     const AttentionSettings& settings) {
  return {sequence.OfQueries(call.TensorNamed("query")),
          sequence.OfKeys(call.TensorNamed("key")),
          sequence.OfKeys(call.TensorNamed("value")), BiasOf(call), settings};
}

// The result in which the seed goes to the backward pass. Its type varies.
int64_t& SeedIn(const Tensor& state) {
  return *static_cast<int64_t*>(state.data_ptr());
}

Tensors AttentionForward(const ValueCall& call) {
  const bool is_in_place = call["out"].isTensor();
  const Tensor output = is_in_place ? call.TensorNamed("out") : call.results[0];
  const Tensor& totals = call.results[is_in_place ? 0 : 1];
  const bool keeps_totals = totals.defined() && totals.numel() > 0;
  uint64_t seed = 0;
  if (call.generator.defined() && !is_in_place) {
    seed = call.generator.current_seed();
    SeedIn(call.results[call.results.size() -
                        (IsKernel(call, "efficient") ? 2 : 3)]) =
        static_cast<int64_t>(seed);
  }
  const AttentionSettings settings = SettingsOf(call, seed);
  if (keeps_totals) totals.zero_();
  for (int64_t i = 0; i < Sequence::CountOf(call); ++i) {
    const Sequence sequence(call, i);
    const Tensor rows =
        MathOf(call, sequence, settings).Forward(sequence.OfQueries(output));
    if (keeps_totals) sequence.OfRows(totals, rows.size(2)).copy_(rows);
  }
  return {};
}

Tensors AttentionBackward(const ValueCall& call) {
  const AttentionSettings settings = SettingsOf(
      call, call["dropout_p"].toDouble() == 0
                ? 0
                : SeedIn(EitherOf(call, "philox_seed", "rng_state")));
  const Tensor bias_grad = call.results.size() > 3 ? call.results[3] : Tensor();
  for (int64_t i = 0; i < Sequence::CountOf(call); ++i) {
    const Sequence sequence(call, i);
    const Tensor output = sequence.OfQueries(call.TensorNamed("out"));
    const int64_t rows = output.size(2);
    const AttentionMath::Gradients grads =
        MathOf(call, sequence, settings)
            .Backward(
                sequence.OfQueries(EitherOf(call, "grad_out", "grad_out_")),
                output, sequence.OfRows(call.TensorNamed("logsumexp"), rows),
                sequence.OfRows(call.TensorNamed("grad_logsumexp"), rows),
                bias_grad.defined());
    sequence.OfQueries(call.results[0]).copy_(grads.query);
    sequence.OfKeys(call.results[1]).copy_(grads.key);
    sequence.OfKeys(call.results[2]).copy_(grads.value);
    if (bias_grad.defined())
      bias_grad.copy_(grads.scores.sum_to_size(bias_grad.sizes()));
  }
  return {};
}

}  // namespace

void AddAttentionKernels(ValueKernels& kernels) {
  for (const std::string_view name :
       {"_scaled_dot_product_flash_attention",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_cudnn_attention", "_flash_attention_forward",
        "_efficient_attention_forward", "_cudnn_attention_forward",
        "_flash_attention_forward_no_dropout_inplace",
        "_cudnn_attention_forward_no_dropout_inplace"})
    kernels[name] = AttentionForward;
  for (const std::string_view name :
       {"_scaled_dot_product_flash_attention_backward",
        "_scaled_dot_product_efficient_attention_backward",
        "_scaled_dot_product_cudnn_attention_backward",
        "_flash_attention_backward", "_efficient_attention_backward",
        "_cudnn_attention_backward"})
    kernels[name] = AttentionBackward;
}

}  // namespace accel::sim::internal
