#include "accel/backends/default_registry.h"

#include <utility>

#include "absl/log/absl_check.h"

#include "accel/backends/internal/adapters.h"

namespace accel::internal {

std::vector<BuiltInBackend> BuiltInBackends(const Environment& environment) {
  const bool rocm = CudaIsRocm();
  return {{"cpu", "the host's processors", CpuBackend()},
          {"cuda", rocm ? "AMD GPUs, through ROCm" : "NVIDIA GPUs",
           MakeTorchBackend(rocm ? RocmVendor() : CudaVendor(), environment)},
          {"xpu", "Intel GPUs", MakeTorchBackend(XpuVendor(), environment)},
          {"mps", "Apple GPUs, through Metal",
           MakeTorchBackend(MpsVendor(), environment)},
          {"mlu", "Cambricon accelerators",
           MakeTorchBackend(MluVendor(environment), environment)},
          {"musa", "Moore Threads GPUs",
           MakeTorchBackend(MusaVendor(environment), environment)}};
}

Registry* NewDefaultRegistry() {
  auto* registry = new Registry();
  for (BuiltInBackend& built_in : BuiltInBackends(registry->environment())) {
    ABSL_CHECK_OK(registry->Register(built_in.name, built_in.description,
                                     std::move(built_in.backend)));
  }
  return registry;
}

}  // namespace accel::internal
