#pragma once

namespace accel::sim::internal {

// Adds c10d's operators for XPU, which only an XPU build of torch has.
void RegisterXpuCollectives();

}  // namespace accel::sim::internal
