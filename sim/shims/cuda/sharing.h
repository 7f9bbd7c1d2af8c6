// Device memory is one sparse file in memory, so that other processes can map
// it, as torch.multiprocessing has them do. They share its bytes. Their
// accesses are not checked against each other.
#pragma once

#include <cstdint>

#include "accel/sim/machine/driver.h"
#include "accel/sim/shims/cuda/segments.h"

namespace accel::sim::internal::cuda {

// These add and remove a segment. They throw a Failure.
void* AllocateShareable(SimDevice& device, int64_t bytes);
DeviceSegment FreeShareable(void* base);

}  // namespace accel::sim::internal::cuda
