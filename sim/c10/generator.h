// Random generators of simulated devices.
#pragma once

#include <optional>

#include "ATen/core/Generator.h"

namespace accel::sim::internal {

void ResetGenerators();
at::Generator NewGenerator(c10::Device device);
const at::Generator& DefaultGenerator(c10::Device device);

// The CPU generator behind `given`, or behind the device's default one.
at::Generator CpuGeneratorBehind(const std::optional<at::Generator>& given,
                                 c10::Device device);

}  // namespace accel::sim::internal
