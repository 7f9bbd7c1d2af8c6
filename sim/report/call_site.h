#pragma once

#include <cstdint>
#include <vector>

namespace accel::sim::internal {

// Return addresses, innermost first. Equal stacks share one, which is never
// freed.
using CallSite = const std::vector<uintptr_t>*;

// Cheap enough to call for every operator.
CallSite CaptureCallSite();

}  // namespace accel::sim::internal
