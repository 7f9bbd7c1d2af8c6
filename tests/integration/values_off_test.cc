// With values off, a C++ program's operators need no meta kernel from Python.
// The CPU's kernels are the oracle.
#include <functional>
#include <string>
#include <vector>

#include "ATen/ATen.h"

#include "accel/sim/machine/active_machine.h"
#include "accel/testing/sim.h"

namespace accel::sim {
namespace {

using at::Tensor;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Each layer's input is [batch, 8, 16, 16].
struct Layer {
  const char* name;
  std::function<Tensor(const Tensor& x)> run;
};

Tensor Parameter(const Tensor& x, c10::IntArrayRef sizes) {
  return x.new_ones(sizes).requires_grad_();
}

Tensor Labels(const Tensor& x) {
  return x.new_zeros({x.size(0), 16, 16}, at::kLong);
}

Tensor BatchNorm(const Tensor& x, bool training) {
  return at::batch_norm(x, Parameter(x, 8), Parameter(x, 8), x.new_zeros(8),
                        x.new_ones(8), training, 0.1, 1e-5,
                        /*cudnn_enabled=*/false);
}

#define LAYER(expression)                                   \
  Layer {                                                   \
    #expression, [](const Tensor& x) { return expression; } \
  }

std::vector<Layer> Layers() {
  return {
      LAYER(x.relu()),
      LAYER(at::relu6(x)),
      LAYER(at::hardswish(x)),
      LAYER(at::mish(x)),
      LAYER(at::gelu(x)),
      LAYER(at::prelu(x, Parameter(x, 8))),
      LAYER(at::glu(x, 1)),
      LAYER(1 - x.abs()),
      LAYER(at::where(x > 0, x, Parameter(x, 16))),
      LAYER(x.masked_fill(x.isnan().logical_not(), 0)),
      LAYER(x.clamp(0, 1).nan_to_num()),
      LAYER(at::dropout(x, 0.5, true)),
      LAYER(x.softmax(1)),
      LAYER(x * (x.max() + x.min()).detach()),
      LAYER(x.var(1) + x.std()),
      LAYER(x.index_select(1, at::arange(3).to(x.device()))),
      LAYER(at::embedding(Parameter(x, {100, 8}), Labels(x))),
      LAYER(at::layer_norm(x, 16, Parameter(x, 16), Parameter(x, 16))),
      LAYER(at::layer_norm(x, {16, 16})),
      LAYER(at::rms_norm(x, 16, Parameter(x, 16))),
      // On a GPU, some releases drop the layout before the kernel sees it.
      LAYER(
          at::group_norm(x.contiguous(), 2, Parameter(x, 8), Parameter(x, 8))),
      LAYER(BatchNorm(x, true)),
      LAYER(BatchNorm(x, false)),
      LAYER(at::conv2d(x, Parameter(x, {6, 8, 3, 3}), Parameter(x, 6))),
      LAYER(at::conv2d(x, Parameter(x, {6, 4, 3, 5}), {}, {2, 3}, 1, 2, 2)),
      LAYER(at::conv1d(x.flatten(2), Parameter(x, {6, 8, 3}))),
      LAYER(
          at::conv_transpose2d(x, Parameter(x, {8, 3, 3, 3}), {}, 2, 1, 1, 2)),
      LAYER(at::max_pool2d(x, 2)),
      LAYER(at::adaptive_avg_pool2d(x, {3, 5})),
      LAYER(at::adaptive_avg_pool3d(x, {2, 3, 5})),
      LAYER(at::mse_loss(x, x.detach())),
      LAYER(at::cross_entropy_loss(x, Labels(x))),
      LAYER(at::cross_entropy_loss(x, Labels(x), {}, at::Reduction::None)),
  };
}

// Returns the output and the input's gradient, as the kernels made them.
std::vector<Tensor> Train(const Layer& layer, const Tensor& x) {
  const Tensor input = x.detach().requires_grad_();
  std::vector<Tensor> results = {layer.run(input)};
  input.register_hook(
      [&results](const Tensor& grad) { results.push_back(grad); });
  results[0].backward(at::ones_like(results[0]));
  return results;
}

std::vector<std::string> Describe(const std::vector<Tensor>& tensors) {
  std::vector<std::string> lines;
  lines.reserve(tensors.size());
  for (const Tensor& each : tensors)
    lines.push_back(c10::str(each.scalar_type(), each.sizes(), each.strides()));
  return lines;
}

class ValuesOff : public ::testing::Test {
 protected:
  ValuesOff() { internal::ActiveMachine()->values().TurnOff(); }

  // A batch of 2 GiB, which is too large for the CPU's kernel to run on zeros.
  Tensor Huge() const { return at::empty({1 << 18, 8, 16, 16}, device_); }

  ScopedMachine machine_;
  const c10::Device device_ = machine_.torch_device();
};

TEST_F(ValuesOff, LayersGiveTheCpusShapes) {
  const Tensor plain = at::ones({3, 8, 16, 16});
  for (const Tensor& x :
       {plain, plain.contiguous(at::MemoryFormat::ChannelsLast),
        plain.to(at::kBFloat16)}) {
    for (const Layer& layer : Layers()) {
      EXPECT_EQ(Describe(Train(layer, x.to(device_))),
                Describe(Train(layer, x)))
          << layer.name << " on " << Describe({x})[0];
    }
  }
}

TEST_F(ValuesOff, LayersTakeHugeBatches) {
  for (const Layer& layer : Layers())
    EXPECT_NO_THROW(Train(layer, Huge())) << layer.name;
  // The CPU has a fused kernel for this, with other strides.
  EXPECT_NO_THROW(Train(
      LAYER(at::scaled_dot_product_attention(x, x, x, {}, 0, true)), Huge()));
}

TEST_F(ValuesOff, WrongCallsFail) {
  const Tensor x = Huge();
  EXPECT_THROW(at::conv2d(x, Parameter(x, {6, 7, 3, 3})), c10::Error);
  EXPECT_THROW(at::conv2d(x, Parameter(x, {6, 8, 17, 3})), c10::Error);
  EXPECT_THROW(at::conv2d(x, Parameter(x, {6, 8, 3, 3}), Parameter(x, 5)),
               c10::Error);
  EXPECT_THROW(at::layer_norm(x, 15), c10::Error);
  EXPECT_THROW(at::layer_norm(x, 16, Parameter(x, 15)), c10::Error);
  EXPECT_THROW(at::layer_norm(x, 16, x.new_ones(16, at::kBFloat16)),
               c10::Error);
  EXPECT_THROW(at::embedding(Parameter(x, {9, 2}), x), c10::Error);
  EXPECT_THROW(x.index_select(1, x.new_ones(2)), c10::Error);
  EXPECT_THROW(at::cross_entropy_loss(x, Labels(x).to(at::kInt)), c10::Error);
  EXPECT_THROW(x.new_ones(16, at::kBool).logical_and_(x > 0), c10::Error);
  EXPECT_THROW(at::where(x > 0, x, Parameter(x, 15)), c10::Error);
}

TEST_F(ValuesOff, AHugeCallWithNoMetaKernelFailsByName) {
  EXPECT_THAT([this] { Huge().median(); },
              ThrowsMessage<c10::Error>(HasSubstr("cannot run aten::median")));
}

}  // namespace
}  // namespace accel::sim
