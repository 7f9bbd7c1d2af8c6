#pragma once

#include "ATen/core/Tensor.h"

#include "accel/sim/check/access.h"
#include "accel/sim/shims/cuda/graph.h"

namespace accel::sim::internal {

// For a captured copy that does `action` to a pinned tensor. Call the result
// before each replay: it reports a stale graph if the tensor has been freed,
// and its memory reused or released.
cuda::Runner CheckerOfPinned(const at::Tensor& pinned, Action action);

}  // namespace accel::sim::internal
