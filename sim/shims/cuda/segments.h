// The device memory that CUDA's calls give out. Functions here throw a Failure.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "accel/sim/machine/address_table.h"

namespace accel::sim::internal::cuda {

using Origin = DeviceSegment::Origin;

// Returns the segment's base, which is a multiple of `alignment` within
// `pages`.
char* AddSegment(SimDevice& device, Origin origin, int64_t bytes,
                 absl::StatusOr<DevicePages::Pointer> pages,
                 int64_t alignment = 1);
// Fails unless a segment of that origin starts there.
DeviceSegment RemoveSegment(const void* base, Origin origin);

}  // namespace accel::sim::internal::cuda
