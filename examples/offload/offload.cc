// Runs a 256 MiB model within a 32 MiB budget on the best device, and compares
// its output with the CPU's. On a device a quarter of the model's size:
//
//   simulate --memory=64MiB --trace=offload.json cuda=1 -- offload
#include <iostream>

#include "torch/nn/modules/container/modulelist.h"
#include "torch/nn/modules/linear.h"

#include "accel/device/accel.h"

namespace {

constexpr int kLayers = 64;
constexpr int64_t kWidth = 1024;
constexpr int64_t kBudgetBytes = 32 << 20;

torch::Tensor RunLayer(torch::nn::ModuleList& model, int layer,
                       const torch::Tensor& x) {
  return x + model->at<torch::nn::LinearImpl>(layer).forward(x).tanh();
}

absl::StatusOr<torch::Tensor> RunOffloaded(torch::nn::ModuleList& model,
                                           const torch::Tensor& input,
                                           accel::Device device) {
  absl::StatusOr<accel::Prefetcher> prefetcher = accel::PrefetchModule(
      *model, device, {.lookahead = 2, .budget_bytes = kBudgetBytes});
  if (!prefetcher.ok()) return prefetcher.status();
  absl::StatusOr<torch::Tensor> x = accel::To(input, device);
  for (int layer = 0; x.ok() && layer < kLayers; ++layer) {
    if (absl::Status status = prefetcher->Acquire(layer).status(); !status.ok())
      return status;
    x = accel::CatchTorchErrors([&] { return RunLayer(model, layer, *x); });
  }
  return x.ok() ? accel::To(*x, accel::Device()) : x;
}

absl::Status Run() {
  const torch::NoGradGuard no_grad;
  torch::nn::ModuleList model;
  torch::Tensor expected = torch::randn({16, kWidth});
  const torch::Tensor input = expected;
  for (int layer = 0; layer < kLayers; ++layer) {
    model->push_back(torch::nn::Linear(
        torch::nn::LinearOptions(kWidth, kWidth).bias(false)));
    expected = RunLayer(model, layer, expected);
  }

  const absl::StatusOr<accel::Device> device = accel::BestDevice();
  if (!device.ok()) return device.status();
  // The first product makes cuBLAS a workspace, 32 MiB on an H100. That is no
  // part of the budget.
  const absl::StatusOr<torch::Tensor> warm_up = accel::To(input, *device);
  if (!warm_up.ok()) return warm_up.status();
  warm_up->mm(warm_up->t());
  const absl::StatusOr<accel::MemoryScope> scope =
      accel::OpenMemoryScope(*device);
  if (!scope.ok()) return scope.status();
  const int64_t before = scope->Read().value().allocated.bytes().value_or(0);
  const absl::StatusOr<torch::Tensor> output =
      RunOffloaded(model, input, *device);
  if (!output.ok()) return output.status();

  const accel::MemoryFigure peak =
      scope->Read().value_or(accel::MemoryStats{}).peak_allocated;
  std::cout << "ran " << kLayers * kWidth * kWidth * 4 / (1 << 20)
            << " MiB of layers on " << *device << "; peak ";
  if (peak.bytes())
    std::cout << (*peak.bytes() - before) / (1 << 20) << " MiB, ";
  std::cout << accel::AccuracyName(peak.accuracy()) << "\n";
  if (peak.bytes() > before + kBudgetBytes)
    return absl::InternalError("the budget was exceeded");
  return output->allclose(expected, 1e-2, 1e-2)
             ? absl::OkStatus()
             : absl::InternalError("the output is not the CPU's");
}

}  // namespace

int main() {
  const absl::Status status = Run();
  std::cout << (status.ok() ? "the output matches the CPU's" : status.message())
            << "\n";
  return status.ok() ? 0 : 1;
}
