#pragma once

#include "accel/memory/internal/allocation_counter.h"

namespace accel::internal {

// From the first call on, counts the CPU tensors that the process allocates.
// Null when a custom CPU allocator cannot be wrapped.
AllocationCounter* TrackCpuAllocations();

}  // namespace accel::internal
