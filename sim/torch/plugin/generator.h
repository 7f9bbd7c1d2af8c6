// Random generators of simulated devices.
#pragma once

#include "ATen/core/Generator.h"

namespace accel::sim::internal {

void ResetGenerators();
at::Generator NewGenerator(c10::Device device);
const at::Generator& DefaultGenerator(c10::Device device);

at::Generator CpuGeneratorBehind(const at::Generator& on_device);

}  // namespace accel::sim::internal
