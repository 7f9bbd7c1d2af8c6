// PyTorch writes many of its meta kernels in Python, so a C++ program lacks
// them. These stand in for those that common models need.
#include "accel/sim/torch/operators/meta_operators.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "ATen/ExpandUtils.h"
#include "ATen/OpMathType.h"
#include "ATen/TensorIterator.h"
#include "ATen/core/Reduction.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/ones.h"
#include "absl/strings/strip.h"
#include "c10/util/accumulate.h"

#include "accel/sim/torch/operators/arguments_by_name.h"
#include "accel/sim/torch/operators/boxed_values.h"

namespace accel::sim::internal {
namespace meta {
namespace {

using at::Tensor;
using Results = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;

Tensor EmptyInFormatOf(const Tensor& model, c10::IntArrayRef sizes) {
  return at::empty(sizes, model.options(), model.suggest_memory_format());
}

Results LikeSelf(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  return {EmptyInFormatOf(self, self.sizes())};
}

Results ContiguousLikeSelf(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  return {self.new_empty(self.sizes())};
}

Results SquaredErrorBackward(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  return {self.new_empty(
      at::infer_size(self.sizes(), call.TensorNamed("target").sizes()))};
}

Tensor IndexNamed(const ArgumentsByName& call, std::string_view name) {
  Tensor index = call.TensorNamed(name);
  TORCH_CHECK(
      index.scalar_type() == c10::kLong || index.scalar_type() == c10::kInt,
      "the ", name, " must be Long or Int");
  return index;
}

// A backward kernel gives only the gradients that are asked for.
Results AsMasked(const ArgumentsByName& call, Results gradients) {
  const c10::List<bool> wanted = call["output_mask"].toBoolList();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!wanted[i]) gradients[i].reset();
  }
  return gradients;
}

Results IndexSelect(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  const Tensor index = IndexNamed(call, "index");
  TORCH_CHECK(index.dim() <= 1, "the index must be a vector");
  Sizes sizes = self.sizes().vec();
  sizes.at(c10::maybe_wrap_dim(call["dim"].toInt(), self.dim())) =
      index.numel();
  return {self.new_empty(sizes)};
}

Results Embedding(const ArgumentsByName& call) {
  const Tensor weight = call.TensorNamed("weight");
  TORCH_CHECK(weight.dim() == 2, "the weight must be a matrix");
  Sizes sizes = IndexNamed(call, "indices").sizes().vec();
  sizes.push_back(weight.size(1));
  return {weight.new_empty(sizes)};
}

Results EmbeddingBackward(const ArgumentsByName& call) {
  const Tensor grad = call.TensorNamed("grad_output");
  return {grad.new_empty({call["num_weights"].toInt(), grad.size(-1)})};
}

// A normalisation's output or input gradient, and then two statistics or two
// parameters' gradients. Those are float32 if the parameters are.
Results Normalized(const ArgumentsByName& call, const Tensor& first,
                   int64_t parameter_size, c10::IntArrayRef other_sizes) {
  c10::ScalarType type = first.scalar_type();
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    const Tensor given = call.TensorNamed(name);
    if (!given.defined()) continue;
    TORCH_CHECK(
        given.numel() == parameter_size &&
            (given.dtype() == first.dtype() ||
             given.scalar_type() == at::toOpMathType(first.scalar_type())),
        "the ", name, " does not suit the input");
    type = given.scalar_type();
  }
  return {first, first.new_empty(other_sizes, type),
          first.new_empty(other_sizes, type)};
}

Results LayerNorm(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  const Sizes row = call["normalized_shape"].toIntVector();
  Sizes statistics = input.sizes().vec();
  TORCH_CHECK(row.size() <= statistics.size() &&
                  std::equal(row.rbegin(), row.rend(), statistics.rbegin()),
              "the input does not end in the normalized shape");
  std::fill_n(statistics.rbegin(), row.size(), 1);
  return Normalized(call, input.new_empty(input.sizes()),
                    c10::multiply_integers(row), statistics);
}

Results LayerNormBackward(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  const Sizes row = call["normalized_shape"].toIntVector();
  return AsMasked(call, Normalized(call, input.new_empty(input.sizes()),
                                   c10::multiply_integers(row), row));
}

Results GroupNorm(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  return Normalized(call, EmptyInFormatOf(input, input.sizes()), input.size(1),
                    {call["N"].toInt(), call["group"].toInt()});
}

Results BatchNorm(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  return Normalized(call, EmptyInFormatOf(input, input.sizes()), input.size(1),
                    call["training"].toBool() ? input.size(1) : 0);
}

Results ChannelNormBackward(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  return AsMasked(call, Normalized(call, EmptyInFormatOf(input, input.sizes()),
                                   input.size(1), input.size(1)));
}

// A convolution works with channels last if its input or its weight has them.
Tensor EmptyForConvolution(const ArgumentsByName& call,
                           c10::IntArrayRef sizes) {
  const Tensor input = call.TensorNamed("input");
  const bool input_decides =
      input.suggest_memory_format() != c10::MemoryFormat::Contiguous;
  return EmptyInFormatOf(input_decides ? input : call.TensorNamed("weight"),
                         sizes);
}

Results Convolution(const ArgumentsByName& call) {
  const Tensor input = call.TensorNamed("input");
  const Tensor weight = call.TensorNamed("weight");
  const bool is_transposed = call["transposed"].toBool();
  const int64_t grouped = weight.size(1) * call["groups"].toInt();
  TORCH_CHECK(input.dim() == weight.dim() &&
                  input.size(1) == (is_transposed ? weight.size(0) : grouped),
              "the weight does not suit the input");
  Sizes sizes = {input.size(0), is_transposed ? grouped : weight.size(0)};
  const Tensor bias = call.TensorNamed("bias");
  TORCH_CHECK(!bias.defined() || bias.numel() == sizes[1],
              "the bias does not suit the weight");
  for (int64_t dim = 2; dim < input.dim(); ++dim) {
    // One number may stand for every dimension.
    const auto setting = [&](const char* name) {
      const Sizes values = call[name].toIntVector();
      return values.at(values.size() == 1 ? 0 : dim - 2);
    };
    const int64_t stride = setting("stride");
    const int64_t overhang = setting("dilation") * (weight.size(dim) - 1) + 1 -
                             2 * setting("padding");
    TORCH_CHECK(stride > 0 && (is_transposed || overhang <= input.size(dim)),
                "the kernel does not fit in the input");
    sizes.push_back(is_transposed ? (input.size(dim) - 1) * stride + overhang +
                                        setting("output_padding")
                                  : (input.size(dim) - overhang) / stride + 1);
  }
  return {EmptyForConvolution(call, sizes)};
}

Results ConvolutionBackward(const ArgumentsByName& call) {
  const Tensor grad = call.TensorNamed("grad_output");
  return AsMasked(
      call, {EmptyForConvolution(call, call.TensorNamed("input").sizes()),
             EmptyForConvolution(call, call.TensorNamed("weight").sizes()),
             grad.new_empty(grad.size(1))});
}

Results AdaptivePool(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  const Sizes pooled = call["output_size"].toIntVector();
  Sizes sizes = self.sizes().vec();
  TORCH_CHECK(pooled.size() < sizes.size(), "the input has too few dimensions");
  std::copy(pooled.rbegin(), pooled.rend(), sizes.rbegin());
  return {pooled.size() == 2 ? EmptyInFormatOf(self, sizes)
                             : self.new_empty(sizes)};
}

Results LossOfEachPixel(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  const Tensor target = call.TensorNamed("target");
  TORCH_CHECK(self.select(1, 0).sizes() == target.sizes() &&
                  (target.scalar_type() == c10::kLong ||
                   target.scalar_type() == c10::kByte),
              "the target does not suit the input");
  const bool is_reduced = call["reduction"].toInt() != at::Reduction::None;
  return {self.new_empty(is_reduced ? c10::IntArrayRef() : target.sizes()),
          self.new_empty({})};
}

Results Extreme(const ArgumentsByName& call) {
  const Tensor self = call.TensorNamed("self");
  TORCH_CHECK(self.numel() > 0, "the input is empty");
  return {self.new_empty({})};
}

Results Spread(const ArgumentsByName& call) {
  const Tensor mean = call.TensorNamed("self").mean(
      call["dim"].toOptional<Sizes>().value_or(Sizes()),
      call["keepdim"].toBool());
  return {
      mean.new_empty(mean.sizes(), c10::toRealValueType(mean.scalar_type()))};
}

using Kernel = Results (*)(const ArgumentsByName&);

Kernel KernelFor(std::string_view overload) {
  static const auto* const kKernels = new std::map<std::string_view, Kernel>{
      {"_adaptive_avg_pool2d", AdaptivePool},
      {"_adaptive_avg_pool2d_backward", LikeSelf},
      {"_adaptive_avg_pool3d", AdaptivePool},
      {"_adaptive_avg_pool3d_backward", ContiguousLikeSelf},
      {"_convolution", Convolution},
      {"convolution", Convolution},
      {"convolution_backward", ConvolutionBackward},
      {"embedding", Embedding},
      {"embedding_dense_backward", EmbeddingBackward},
      {"glu_backward", ContiguousLikeSelf},
      {"index_select", IndexSelect},
      {"max", Extreme},
      {"min", Extreme},
      {"mse_loss_backward", SquaredErrorBackward},
      {"native_batch_norm", BatchNorm},
      {"native_batch_norm_backward", ChannelNormBackward},
      {"native_group_norm", GroupNorm},
      {"native_group_norm_backward", ChannelNormBackward},
      {"native_layer_norm", LayerNorm},
      {"native_layer_norm_backward", LayerNormBackward},
      {"nll_loss2d_backward", LikeSelf},
      {"nll_loss2d_forward", LossOfEachPixel},
      {"std.correction", Spread},
      {"var.correction", Spread}};
  const auto found = kKernels->find(absl::StripPrefix(overload, "aten::"));
  return found == kKernels->end() ? nullptr : found->second;
}

// The inputs broadcast together, with the strides that LibTorch would choose.
Tensor EmptyBroadcast(const Results& inputs, c10::ScalarType type) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false)
      .check_all_same_device(false)
      .declare_static_dtype_and_device(type, c10::kMeta)
      .add_owned_output(Tensor());
  for (const Tensor& input : inputs) config.add_owned_const_input(input);
  return config.build().output();
}

// The CPU's kernel, on one element of each tensor, checks the types and gives
// the results'.
void RunElementwise(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  torch::jit::Stack trial = torch::jit::pop(stack, arguments.size());
  Results inputs, outs;
  for (size_t i = 0; i < trial.size(); ++i) {
    ChangeTensors(trial[i], [&](Tensor& tensor) {
      const bool is_out = arguments[i].is_out();
      (is_out ? outs : inputs).push_back(tensor);
      if (tensor.is_meta())
        tensor = at::ones(is_out ? Sizes{0} : Sizes(tensor.dim(), 1),
                          tensor.scalar_type());
    });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &trial);
  for (size_t i = 0; i < trial.size(); ++i) {
    const Tensor result =
        EmptyBroadcast(inputs, trial[i].toTensor().scalar_type());
    if (!outs.empty() && outs[i].sizes() != result.sizes())
      outs[i].set_(result);
    stack.emplace_back(outs.empty() ? result : outs[i]);
  }
}

}  // namespace
}  // namespace meta

void RunMetaKernel(const c10::OperatorHandle& op, const OperatorFacts& facts,
                   torch::jit::Stack& stack) {
  if (!op.hasKernelForDispatchKey(c10::DispatchKey::Meta)) {
    const size_t results = op.schema().returns().size();
    // An operator that works in place has no shape to find.
    if (facts.name.ends_with('_') &&
        facts.roles[0] == OperatorFacts::Role::kWrites && results <= 1)
      return torch::jit::drop(stack, facts.roles.size() - results);
    if (facts.is_elementwise) return meta::RunElementwise(op, stack);
    if (const auto kernel =
            meta::KernelFor(c10::toString(op.operator_name()))) {
      for (const at::Tensor& result : kernel(ArgumentsByName(op, stack)))
        stack.emplace_back(result);
      return;
    }
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
}

}  // namespace accel::sim::internal
