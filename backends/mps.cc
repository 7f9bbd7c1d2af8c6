#include <algorithm>
#include <string>

#include "ATen/detail/MPSHooksInterface.h"

#include "accel/backends/internal/adapters.h"
#include "accel/backends/internal/loading.h"
#include "accel/base/shared_library.h"
#include "accel/device/torch/errors.h"

namespace accel::internal {
namespace {

using State = Availability::State;

// The hooks are the one route to MPS that every LibTorch release has.
const at::MPSHooksInterface& Hooks() { return at::detail::getMPSHooks(); }

Availability LoadMps() {
  if (IsRegisteredWithTorch(DeviceType::kMps)) return {};
  return {State::kNotBuilt, "this LibTorch was built without MPS",
          "use a macOS build on Apple silicon"};
}

// at::mps::MPSDevice exists only in macOS builds, so it is called by symbol.
DeviceProperties MpsProperties(int /*index*/) {
  DeviceProperties properties;
  if (const auto total =
          CatchTorchErrors([] { return Hooks().getRecommendedMaxMemory(); });
      total.ok())
    properties.total_bytes = *total;
  const SharedLibrary torch = SharedLibrary::FindLoaded(
      {"libtorch_cpu.dylib", "@rpath/libtorch_cpu.dylib"});
  auto* instance = torch.Find<void*()>("_ZN2at3mps9MPSDevice11getInstanceEv");
  if (instance == nullptr) return properties;
  CatchTorchErrors([&] {
    if (auto* name =
            torch.Find<std::string(void*)>("_ZNK2at3mps9MPSDevice7getNameEv"))
      properties.name = name(instance());
    if (auto* cores = torch.Find<unsigned(void*)>(
            "_ZNK2at3mps9MPSDevice12getCoreCountEv"))
      properties.processors = cores(instance());
  }).IgnoreError();
  return properties;
}

// "Total" is Metal's recommended working set, which use can exceed.
absl::StatusOr<FreeAndTotal> Capacity() {
  const auto total = static_cast<int64_t>(Hooks().getRecommendedMaxMemory());
  return FreeAndTotal{
      std::max<int64_t>(0, total - Hooks().getDriverAllocatedMemory()), total};
}

}  // namespace

Vendor MpsVendor() {
  return {.info = {DeviceType::kMps, "mps", "gloo"},
          .mask_dialect = MaskDialect::kMps,
          .capabilities = {Capability::kFloat16},
          .driver_applies_mask = false,
          .needs_trial_allocation = true,
          .load = LoadMps,
          .diagnose =
              [] {
                return Availability{
                    State::kNoDevice,
                    "Metal offers no device that LibTorch supports",
                    "use a newer macOS on Apple silicon"};
              },
          .inventory = [] { return Inventory(std::in_place, 1); },
          .properties = MpsProperties,
          .free_and_total = Capacity,
          .counters =
              [](int) {
                return MemoryCounters{Hooks().getCurrentAllocatedMemory(),
                                      Hooks().getDriverAllocatedMemory()};
              },
          .release_cache = [] { Hooks().emptyCache(); },
          .float_types =
              [](int) {
                return Capabilities().With(Capability::kBFloat16,
                                           Hooks().isOnMacOSorNewer(14, 0));
              }};
}

}  // namespace accel::internal
