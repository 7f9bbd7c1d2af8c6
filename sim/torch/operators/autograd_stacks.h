#pragma once

#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// A StackCapturer for Python and for compiled code. An operator of the backward
// pass gets the stack of the forward operator that it differentiates, if that
// was one of the last 260,000 or so and ran a kernel.
const Stack* CaptureStackThroughAutograd();

}  // namespace accel::sim::internal
