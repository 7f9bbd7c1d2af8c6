#include "accel/tools/internal/bench.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/ones.h"
#include "absl/functional/function_ref.h"

#include "accel/base/status_macros.h"

namespace accel::internal {
namespace {

constexpr int kLayers = 16;

class Bencher {
 public:
  Bencher(Device device, bool simulated)
      : device_(device),
        torch_device_(ToTorch(device).value()),
        simulated_(simulated) {}

  void Copies(bool can_pin) {
    const at::Tensor pageable =
        at::ones({simulated_ ? kStagingThresholdBytes : 256 << 20}, c10::kByte);
    const at::Tensor on_device = pageable.to(torch_device_);
    const auto rate = [&](const char* name, absl::FunctionRef<void()> copy) {
      const double seconds = Seconds(copy);
      Add(name, static_cast<double>(pageable.numel()) / seconds / 1e9, "GB/s");
      return seconds;
    };
    const double plain =
        rate("upload_pageable", [&] { pageable.to(torch_device_); });
    rate("download_pageable", [&] { pageable.copy_(on_device); });
    if (!can_pin) return;
    const at::Tensor pinned = pageable.pin_memory();
    rate("upload_pinned",
         [&] { pinned.to(torch_device_, c10::kByte, /*non_blocking=*/true); });
    rate("download_pinned",
         [&] { pinned.copy_(on_device, /*non_blocking=*/true); });
    const double staged =
        rate("upload_staged", [&] { To(pageable, device_).value(); });
    Add("staged_over_pageable_speed", plain / staged, "x");
  }

  void Prefetch(bool can_pin) {
    const int64_t width = simulated_ ? 32 : 2048;
    std::vector<std::vector<at::Tensor>> layers(kLayers);
    for (auto& layer : layers)
      layer = {can_pin ? at::ones({width, width}).pin_memory()
                       : at::ones({width, width})};
    const at::Tensor input = at::ones({width / 4, width}, torch_device_);
    const at::Tensor resident = layers[0][0].to(torch_device_);
    const auto upload = [&](int i) {
      return To(layers[i][0], device_).value();
    };
    const auto pass = [&](absl::FunctionRef<void(int)> step) {
      return Seconds([&] {
        for (int i = 0; i < kLayers; ++i) step(i);
      });
    };
    const double copy = pass(upload);
    // Compute is repeated until it takes about as long as the copy.
    const int repeats = simulated_
                            ? 1
                            : std::clamp(static_cast<int>(copy / pass([&](int) {
                                                            input.mm(resident);
                                                          })),
                                         1, 256);
    const auto use = [&](const at::Tensor& weight) {
      for (int i = 0; i < repeats; ++i) input.mm(weight);
    };
    const double compute = pass([&](int) { use(resident); });
    const double serial = pass([&](int i) { use(upload(i)); });
    Prefetcher prefetcher = PrefetchTensors(layers, device_).value();
    const double prefetched =
        pass([&](int i) { use(prefetcher.Acquire(i).value()[0]); });
    Add("layers_copy", copy * 1e3, "ms");
    Add("layers_compute", compute * 1e3, "ms");
    Add("layers_serial", serial * 1e3, "ms");
    Add("layers_prefetched", prefetched * 1e3, "ms");
    Add("prefetched_over_longer_time", prefetched / std::max(copy, compute),
        "x");
  }

  std::vector<Measurement> results;

 private:
  // The median of five runs, after one to warm up.
  double Seconds(absl::FunctionRef<void()> work) const {
    std::array<double, 6> runs{};
    for (double& seconds : runs) {
      const auto start = std::chrono::steady_clock::now();
      work();
      const absl::Status status = Synchronize(device_);
      TORCH_CHECK(status.ok(), status.message());
      seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                              start)
                    .count();
    }
    std::sort(runs.begin() + 1, runs.end());
    return runs[3];
  }

  void Add(const char* name, double value, const char* unit) {
    results.push_back({name, device_,
                       simulated_ ? std::nullopt : std::optional(value), unit,
                       simulated_ ? "the device is simulated" : ""});
  }

  const Device device_;
  const c10::Device torch_device_;
  const bool simulated_;
};

}  // namespace

absl::StatusOr<std::vector<Measurement>> Bench(Device device) {
  if (device.is_cpu())
    return std::vector<Measurement>{
        {"transfers", device, std::nullopt, "GB/s",
         "the CPU has no transfers; select an accelerator"}};
  ACCEL_ASSIGN_OR_RETURN(const BackendInfo info, GetBackendInfo(device.type()));
  ACCEL_ASSIGN_OR_RETURN(const DeviceGuard guard, MakeDeviceGuard(device));
  const bool can_pin =
      RequireCapabilities(device, {Capability::kPinnedMemory}).ok();
  return CatchTorchErrors([&] {
    Bencher bencher(device, info.simulated);
    bencher.Copies(can_pin);
    bencher.Prefetch(can_pin);
    return bencher.results;
  });
}

}  // namespace accel::internal
