#pragma once

namespace accel::sim::internal {

// Gives each ATen operator whose CUDA kernel would launch device code a kernel
// that runs here, or else one that fails with the operator's name.
void ReplaceCudaOperators();

}  // namespace accel::sim::internal
