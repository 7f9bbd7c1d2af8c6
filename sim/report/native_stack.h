#pragma once

#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// The StackCapturer for compiled code. It keeps the innermost 64 frames.
const Stack* CaptureNativeStack();

}  // namespace accel::sim::internal
