// For each line of input, prints the devices that accel takes it to mean on a
// machine with eight GPUs: as a device spec, or with "mask" as CUDA's mask.
// With "rank", it prints its own rank, local rank and world size instead.
#include <iostream>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/device/mask.h"
#include "accel/device/placement.h"
#include "accel/device/spec.h"

namespace {

constexpr int kDevices = 8;

std::string ForSpec(const std::string& text) {
  using Kind = accel::DeviceSpec::Kind;
  absl::StatusOr<accel::DeviceSpec> spec = accel::ParseDeviceSpec(text);
  if (!spec.ok()) return "null";
  if (spec->kind != Kind::kIndices) {
    spec->indices.resize(spec->kind == Kind::kCount ? spec->count : kDevices);
    std::iota(spec->indices.begin(), spec->indices.end(), 0);
  }
  return absl::StrCat("[", absl::StrJoin(spec->indices, ","), "]");
}

std::string ForMask(const std::string& text) {
  std::vector<accel::PhysicalDevice> physical(kDevices);
  for (int i = 0; i < kDevices; ++i)
    physical[i].uuid = absl::StrCat("GPU-a", i / 2, i, "-f");
  const accel::Visibility visible = accel::ResolveMask(
      accel::MaskDialect::kCuda, {{"CUDA_VISIBLE_DEVICES", text}}, physical);
  const auto append = [](std::string* out, const accel::VisibleDevice& device) {
    absl::StrAppend(out, device.physical_index.value_or(-1));
  };
  return absl::StrCat("[", absl::StrJoin(visible.devices, ",", append), "]");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "rank") {
    const accel::WorkerRank worker = accel::GetWorkerRank().value();
    std::cout << absl::StrCat(worker.rank.value_or(-1), " ",
                              worker.local_rank.value_or(-1), " ",
                              worker.world_size.value_or(-1), "\n");
    return 0;
  }
  const bool masks = argc > 1 && std::string_view(argv[1]) == "mask";
  for (std::string line; std::getline(std::cin, line);)
    std::cout << (masks ? ForMask(line) : ForSpec(line)) << "\n";
}
