// Pinned host memory, as LibTorch sees it.
#pragma once

#include "c10/core/Allocator.h"

namespace accel::sim::internal {

// This also registers it as the type's host allocator.
c10::Allocator* PinnedAllocator(c10::DeviceType type);

// Whether `memory` came from that allocator.
bool IsPinnedAllocation(const c10::DataPtr& memory);

}  // namespace accel::sim::internal
