// cuDNN's RNNs. LibTorch calls cuDNN itself on the way to _cudnn_rnn, so that
// way is replaced too.
#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ATen/CPUGeneratorImpl.h"
#include "ATen/autocast_mode.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "torch/csrc/autograd/autograd.h"
#include "torch/library.h"

#include "accel/sim/torch/operators/arguments_by_name.h"
#include "accel/sim/torch/operators/cpu_execution.h"
#include "accel/sim/torch/operators/dropout_factors.h"
#include "accel/sim/torch/operators/operators.h"

namespace accel::sim::internal {
namespace {

using at::Tensor;

// In the order of cuDNN's numbers for them.
constexpr std::array<std::string_view, 4> kRnnKinds = {"rnn_relu", "rnn_tanh",
                                                       "lstm", "gru"};
constexpr int64_t kLstm = 2;
// An RNN's inputs are these, and then its weights. Only an LSTM has a cell.
enum RnnInput : size_t { kSequence, kHidden, kCell, kFirstWeight };

Tensors RnnInputs(const ArgumentsByName& call) {
  Tensors inputs = {call.TensorNamed("input"), call.TensorNamed("hx"),
                    call.TensorNamed("cx")};
  std::ranges::copy(call["weight"].toTensorVector(),
                    std::back_inserter(inputs));
  return inputs;
}

// cuDNN computes in at least float32.
Tensors AtLeastFloat(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.defined())
      tensor = tensor.to(c10::promoteTypes(tensor.scalar_type(), c10::kFloat));
  }
  return tensors;
}

// Returns the output, the last hidden state and the last cell. It runs the
// CPU's RNN a layer at a time, so that dropout draws on `seed` and not on the
// CPU.
Tensors RnnOnHost(const ArgumentsByName& call, const Tensors& inputs,
                  int64_t seed) {
  const int64_t kind = call["mode"].toInt(),
                layers = call["num_layers"].toInt();
  const bool is_bidirectional = call["bidirectional"].toBool();
  const double dropout =
      call["train"].toBool() ? call["dropout"].toDouble() : 0;
  const std::vector<int64_t> batch_sizes = call["batch_sizes"].toIntVector();
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      ("aten::" + std::string(kRnnKinds[kind])).c_str(),
      batch_sizes.empty() ? "input" : "data");
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const int64_t weights_in_layer =
      std::ssize(call["weight"].toListRef()) / layers;

  Tensor output = inputs[kSequence];
  Tensors hidden, cells;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && dropout > 0)
      output = output * DropoutFactors(output, dropout, generator);
    const auto state = [&](RnnInput which) {
      return inputs[which].chunk(layers)[layer];
    };
    const auto weights =
        inputs.begin() + kFirstWeight + layer * weights_in_layer;
    torch::jit::Stack stack = {output};
    if (!batch_sizes.empty()) stack.emplace_back(at::tensor(batch_sizes));
    stack.push_back(kind == kLstm
                        ? c10::IValue(Tensors{state(kHidden), state(kCell)})
                        : state(kHidden));
    const bool has_biases = call["weight_stride0"].toInt() >= 4;
    torch::jit::push(stack, Tensors(weights, weights + weights_in_layer),
                     has_biases, /*layers=*/1, /*dropout=*/0.0, call["train"],
                     is_bidirectional);
    if (batch_sizes.empty()) stack.push_back(call["batch_first"]);
    op.callBoxed(stack);
    output = stack[0].toTensor();
    hidden.push_back(stack[1].toTensor());
    cells.push_back(kind == kLstm ? stack[2].toTensor()
                                  : output.new_empty({0}));
  }
  return {output, at::cat(hidden), at::cat(cells)};
}

// What cuDNN keeps for the backward pass. Here it holds only the dropout's
// seed. The size is within 0.2% of an H100's, in 240 configurations.
Tensor ReserveFor(const ArgumentsByName& call, const Tensor& output, bool draws,
                  int64_t seed) {
  // For each kind, how many values a layer keeps for each element of its
  // output.
  constexpr std::array<int64_t, 4> kKept = {1, 1, 5, 6};
  const int64_t layers = call["num_layers"].toInt();
  const int64_t values =
      (layers * kKept[call["mode"].toInt()] + layers - 1) * output.numel();
  const int64_t directions = call["bidirectional"].toBool() ? 2 : 1;
  const int64_t mask_bytes =
      draws ? (layers - 1) * directions * output.numel() / 8 : 0;
  const int64_t bytes =
      call["train"].toBool() ? values * output.element_size() + mask_bytes : 0;
  Tensor reserve = output.new_empty({bytes / 8 + 1}, c10::kLong);
  reserve[0].fill_(seed);
  return reserve;
}

void RnnForward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const ArgumentsByName call(op, *stack);
  const Tensors inputs = RnnInputs(call);
  const c10::ScalarType type = inputs[kSequence].scalar_type();
  for (const Tensor& other : inputs) {
    TORCH_CHECK(
        !other.defined() || other.scalar_type() == type, "an RNN's input is ",
        type, ", and one of its states or parameters is ", other.scalar_type());
  }
  const bool draws = call["train"].toBool() && call["dropout"].toDouble() > 0;
  const Tensors results = RunOnHostWithSeed(
      call.name(), inputs, draws, [&](const Tensors& host, int64_t seed) {
        Tensors outputs = RnnOnHost(call, AtLeastFloat(host), seed);
        for (Tensor& output : outputs) output = output.to(type);
        // The last result is a buffer that is not needed.
        outputs.insert(
            outputs.end(),
            {ReserveFor(call, outputs[0], draws, seed), at::empty({0}, type)});
        return outputs;
      });
  stack->insert(stack->end(), results.begin(), results.end());
}

// Runs the RNN again, and has autograd differentiate that.
Tensors RnnGradientsOnHost(const ArgumentsByName& call, const Tensors& given,
                           const Tensors& output_grads, int64_t seed) {
  const c10::impl::ForceDispatchKeyGuard with_autograd(
      c10::default_included_set, c10::default_excluded_set);
  const c10::AutoGradMode recording(true);
  // Aliases of device memory are not known to autograd, so they are cloned.
  Tensors inputs = AtLeastFloat(given), leaves;
  for (Tensor& input : inputs) {
    if (input.defined())
      leaves.push_back(input = input.clone().requires_grad_());
  }
  const Tensors outputs = RnnOnHost(call, inputs, seed);
  Tensor total = inputs[kSequence].sum() * 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_grads[i].defined())
      total = total + (outputs[i] * output_grads[i].clone()).sum();
  }
  Tensors grads =
      torch::autograd::grad({total}, leaves, {}, /*retain_graph=*/false,
                            /*create_graph=*/false, /*allow_unused=*/true);
  if (!given[kCell].defined()) grads.emplace(grads.begin() + kCell);
  for (size_t i = 0; i < grads.size(); ++i) {
    if (grads[i].defined()) grads[i] = at::empty_like(given[i]).copy_(grads[i]);
  }
  return grads;
}

void RnnBackward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const ArgumentsByName call(op, *stack);
  TORCH_CHECK(call["train"].toBool(),
              "cudnn RNN backward can only be called in training mode");
  Tensors reads = RnnInputs(call);
  for (const char* name : {"grad_output", "grad_hy", "grad_cy", "reserve"})
    reads.push_back(call.TensorNamed(name));
  const Tensors grads = RunOnHost(
      call.name(), reads, {}, [&](const Tensors& host, const Tensors&) {
        return RnnGradientsOnHost(
            call, {host.begin(), host.end() - 4},
            {host.end() - 4, host.end() - 1},
            host.back().is_meta() ? 0 : host.back()[0].item<int64_t>());
      });
  torch::jit::push(*stack, grads[kSequence], grads[kHidden], grads[kCell],
                   Tensors(grads.begin() + kFirstWeight, grads.end()));
}

// Serves lstm, gru, rnn_tanh and rnn_relu, for plain and for packed sequences.
void ChooseRnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!at::cudnn_is_acceptable(
          torch::jit::peek(*stack, 0, op.schema().arguments().size())
              .toTensor()))
    return op.callBoxedForDispatchKey(
        c10::DispatchKey::CompositeImplicitAutograd, *stack);
  const ArgumentsByName call(op, *stack);
  const int64_t kind =
      std::ranges::find_if(kRnnKinds,
                           [&call](std::string_view name) {
                             return call.name().ends_with(name);
                           }) -
      kRnnKinds.begin();
  const bool is_packed = !call["data"].isNone();
  Tensors inputs = kind == kLstm ? call["hx"].toTensorVector()
                                 : Tensors{call.TensorNamed("hx"), Tensor()};
  inputs.insert(inputs.begin(), call.TensorNamed(is_packed ? "data" : "input"));
  std::ranges::copy(call["params"].toTensorVector(),
                    std::back_inserter(inputs));
  if (at::autocast::is_autocast_enabled(c10::kCUDA))
    inputs = at::autocast::cached_cast(
        at::autocast::get_autocast_dtype(c10::kCUDA), at::TensorList(inputs));
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      c10::DispatchKey::AutocastCUDA);

  const int64_t hidden = inputs[kHidden].size(2),
                cell = kind == kLstm ? inputs[kCell].size(2) : hidden;
  const int64_t projection = hidden != cell ? hidden : 0;
  const Tensor sizes = call.TensorNamed("batch_sizes");
  const auto [output, last_hidden, last_cell, reserve, buffer] = at::_cudnn_rnn(
      inputs[kSequence], at::TensorList(inputs).slice(kFirstWeight),
      (call["has_biases"].toBool() ? 4 : 2) + (projection > 0 ? 1 : 0),
      std::nullopt, inputs[kHidden], inputs[kCell], kind, cell, projection,
      call["num_layers"].toInt(), !is_packed && call["batch_first"].toBool(),
      call["dropout"].toDouble(), call["train"].toBool(),
      call["bidirectional"].toBool(),
      is_packed
          ? c10::IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel())
          : c10::IntArrayRef(),
      std::nullopt);
  torch::jit::push(*stack, output, last_hidden);
  if (kind == kLstm) stack->emplace_back(last_cell);
}

// Moves the parameters into one buffer: all the matrices, and then the biases.
void FlattenWeights(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Tensors weights = ArgumentsByName(op, *stack)["weight_arr"].toTensorVector();
  std::ranges::stable_partition(
      weights, [](const Tensor& weight) { return weight.dim() == 2; });
  Tensors flat(weights.size());
  std::ranges::transform(weights, flat.begin(),
                         [](const Tensor& weight) { return weight.flatten(); });
  const Tensor buffer = at::cat(flat);
  int64_t offset = 0;
  for (const Tensor& weight : weights) {
    weight.set_(buffer.storage(), offset, weight.sizes().vec());
    offset += weight.numel();
  }
  stack->emplace_back(buffer);
}

}  // namespace

void RegisterRnnOperators() {
  torch::Library& library = LibraryFor(c10::DispatchKey::CUDA);
  library.impl("_cudnn_rnn", Boxed<&RnnForward>());
  library.impl("_cudnn_rnn_backward", Boxed<&RnnBackward>());
  library.impl("_cudnn_rnn_flatten_weight", Boxed<&FlattenWeights>());
  for (const c10::DispatchKey key :
       {c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCUDA}) {
    for (const std::string_view kind : kRnnKinds) {
      for (const char* overload : {".input", ".data"})
        LibraryFor(key).impl((std::string(kind) + overload).c_str(),
                             Boxed<&ChooseRnn>());
    }
  }
}

}  // namespace accel::sim::internal
