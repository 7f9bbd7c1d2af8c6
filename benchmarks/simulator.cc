// A simulated device, with its checker on, beside the CPU. In nanoseconds.
#include <functional>

#include "ATen/ops/randn.h"
#include "c10/core/CPUAllocator.h"
#include "torch/nn/modules/transformerlayer.h"
#include "torch/optim/sgd.h"

#include "accel/benchmarks/compare.h"
#include "accel/testing/sim.h"

namespace accel::benchmarks {
namespace {

using Work = std::function<void()>;

void CompareWithCpu(benchmark::State& state, int calls,
                    Work (*prepare)(c10::Device)) {
  const sim::ScopedMachine machine("cuda=1");
  // The simulator gives each CPU tensor pages of its own, which would slow the
  // baseline down.
  c10::Allocator* const watching = c10::GetCPUAllocator();
  c10::SetCPUAllocator(c10::GetDefaultCPUAllocator());
  const Work on_cpu = prepare(c10::kCPU);
  c10::SetCPUAllocator(watching);
  const Work on_device = prepare(machine.torch_device());
  const auto time = [calls](c10::Allocator* allocator, const Work& work) {
    c10::SetCPUAllocator(allocator);
    return NanosecondsEach(calls, work);
  };
  Compare(
      state, [&] { return time(c10::GetDefaultCPUAllocator(), on_cpu); },
      [&] { return time(watching, on_device); });
}

void SimulatedAdd(benchmark::State& state) {
  CompareWithCpu(state, /*calls=*/2000, [](c10::Device device) -> Work {
    return [a = at::randn({64}, device), b = at::randn({64}, device)] {
      a.add(b);
    };
  });
}
BENCHMARK(SimulatedAdd);

// Width 256, 4 heads, a feed-forward width of 1024, and 8 sequences of 32.
void SimulatedTransformerStep(benchmark::State& state) {
  CompareWithCpu(state, /*calls=*/1, [](c10::Device device) -> Work {
    torch::nn::TransformerEncoderLayer layer(
        torch::nn::TransformerEncoderLayerOptions(256, 4).dim_feedforward(
            1024));
    layer->to(device);
    return [layer, input = at::randn({32, 8, 256}, device),
            optimizer = std::make_shared<torch::optim::SGD>(layer->parameters(),
                                                            0.001)]() mutable {
      optimizer->zero_grad();
      layer(input).square().mean().backward();
      optimizer->step();
    };
  });
}
BENCHMARK(SimulatedTransformerStep)
    ->Iterations(101)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace accel::benchmarks
