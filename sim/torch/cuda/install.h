#pragma once

#include "absl/status/status.h"

namespace accel::sim::internal {

// Replaces the CUDA kernels of the LibTorch in this process, for good, with
// those of the active machine. It makes no call to CUDA, since CUDA's first
// call may be what led here.
absl::Status ServeCudaBuild();

}  // namespace accel::sim::internal
