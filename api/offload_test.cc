// Prefetching whole modules, and the host memory that it locks.
#include "ATen/ATen.h"
#include "torch/csrc/jit/api/module.h"
#include "torch/nn/modules/linear.h"

#include "accel/device/accel.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/sim.h"

namespace accel {
namespace {

using at::Tensor;
using Layers = std::vector<std::vector<Tensor>>;

constexpr int64_t kMiB = 1 << 20;

class Offload : public ::testing::Test {
 protected:
  // Runs every layer, and returns the most host memory that was locked.
  int64_t MostLocked(const Layers& layers, const PrefetchOptions& options) {
    Prefetcher prefetcher = PrefetchTensors(layers, device_, options).value();
    int64_t most = 0;
    std::vector<Tensor> copies;
    for (int i = 0; i < prefetcher.layer_count(); ++i) {
      const absl::Span<const Tensor> weights = prefetcher.Acquire(i).value();
      for (const Tensor& weight : weights)
        copies.push_back(weight.maximum(weight));
      most = std::max(most, machine_.pinned_bytes());
    }
    auto copy = copies.begin();
    for (const std::vector<Tensor>& layer : layers) {
      for (const Tensor& weight : layer)
        EXPECT_TRUE(copy++->cpu().equal(weight)) << weight.sizes();
    }
    return most;
  }

  sim::ScopedMachine machine_{
      {.costs = {.operators = {{"aten::maximum", absl::Microseconds(400)}}}}};
  const Device device_ = machine_.device();
  const c10::Device torch_device_ = machine_.torch_device();
  const bool has_streams_ = machine_.profile().pool_streams > 0;
  const at::NoGradGuard no_grad_;
};

Layers FourLayersOf9MiB() {
  Layers layers(4);
  for (auto& layer : layers) layer = {at::rand({1536, 1536})};
  return layers;
}

TEST_F(Offload, LocksNoMoreThanTheWeightsSize) {
  EXPECT_EQ(MostLocked(FourLayersOf9MiB(), {}), has_streams_ ? 36 * kMiB : 0);
  EXPECT_EQ(machine_.pinned_bytes(), 0);
}

TEST_F(Offload, KeepsToAPinnedBudgetAndStillOverlaps) {
  const Layers layers = FourLayersOf9MiB();
  EXPECT_LE(MostLocked(layers, {.pinned_budget_bytes = 18 * kMiB}), 18 * kMiB);
  if (has_streams_) {
    EXPECT_GT(machine_.times().overlapped, absl::Microseconds(2 * 300));
  }
  for (const int64_t budget : {int64_t{0}, int64_t{1000}, kMiB})
    EXPECT_LE(MostLocked(layers, {.pinned_budget_bytes = budget}), budget);
  EXPECT_EQ(machine_.pinned_bytes(), 0);
  EXPECT_THAT(PrefetchTensors(layers, device_, {.pinned_budget_bytes = -1}),
              FailsWith("0 or more"));
}

TEST_F(Offload, PacksWeightsOfAnyLayoutAndType) {
  const Tensor grid = at::rand({301, 401});
  const Layers layers = {
      {grid, grid.t(), grid.slice(1, 1, 400, 3), at::rand({0, 3}),
       at::rand({})},
      {at::arange(70001), grid.gt(0.5), grid.to(at::kHalf),
       grid[0].expand({5, 401})},
      {at::_neg_view(grid),
       at::rand({2, 3, 4, 5}).contiguous(c10::MemoryFormat::ChannelsLast),
       grid}};
  MostLocked(layers, {});
  EXPECT_LE(MostLocked(layers, {.pinned_budget_bytes = kMiB / 4}), kMiB / 4);
}

TEST_F(Offload, AModulesOwnTensorsStayOnTheDevice) {
  torch::nn::Module model;
  const Tensor scale = model.register_parameter("scale", at::rand({4}));
  const torch::nn::Linear first =
      model.register_module("first", torch::nn::Linear(4, 4));
  const torch::nn::Linear second =
      model.register_module("second", torch::nn::Linear(4, 4));
  const Tensor tied = model.register_parameter("tied", second->weight);
  const auto run = [&](Tensor x, Prefetcher* prefetcher) {
    x = x * scale;
    for (int i = 0; i < 2; ++i) {
      if (prefetcher != nullptr) {
        EXPECT_OK(prefetcher->Acquire(i));
      }
      x = (i == 0 ? first : second).ptr()->forward(x).mm(tied);
    }
    return x;
  };
  const Tensor input = at::rand({2, 4});
  const Tensor expected = run(input, nullptr);
  {
    Prefetcher prefetcher =
        PrefetchModule(model, device_, {.lookahead = 0}).value();
    EXPECT_EQ(prefetcher.resident_bytes(), 2 * 512);
    const StreamGuard guard =
        MakeStreamGuard(NewStream(device_).value()).value();
    EXPECT_TRUE(
        run(input.to(torch_device_), &prefetcher).cpu().allclose(expected));
  }
  EXPECT_TRUE(run(input, nullptr).equal(expected));
  EXPECT_THAT(PrefetchModule(model, device_, {.budget_bytes = 1024}),
              FailsWith("with the module's own tensors"));
  EXPECT_TRUE(scale.is_cpu());
}

TEST_F(Offload, TakesATorchScriptModule) {
  torch::jit::Module model("Model");
  std::vector<torch::jit::Module> layers;
  for (const char* name : {"a", "b", "c"}) {
    torch::jit::Module& layer = layers.emplace_back(name);
    layer.register_parameter("weight", at::rand({64, 64}), /*is_buffer=*/false);
    layer.register_buffer("bias", at::rand({64}));
    layer.define(
        "def forward(self, x):\n  return x.mm(self.weight) + self.bias\n");
    model.register_module(name, layer);
  }
  Tensor expected = at::rand({2, 64});
  Tensor x = expected.to(torch_device_);
  {
    Prefetcher prefetcher =
        PrefetchModule(model, device_, {.lookahead = 0}).value();
    for (int i = 0; i < 3; ++i) {
      ASSERT_OK(prefetcher.Acquire(i));
      x = layers[i].forward({x}).toTensor();
      EXPECT_EQ(prefetcher.resident_bytes(), 64 * 64 * 4 + 512);
    }
  }
  for (torch::jit::Module& layer : layers)
    expected = layer.forward({expected}).toTensor();
  EXPECT_TRUE(x.cpu().allclose(expected));
}

}  // namespace
}  // namespace accel
