#pragma once

#include "accel/sim/report/stack.h"

namespace accel::sim::internal {

// The calling thread's Python frames, under the compiled ones that they called.
// Null if it has none.
//
// It takes the interpreter's lock, as any operator may. So hold no lock of the
// simulator's.
const Stack* CapturePythonStack();

// Whether this process has a Python that has begun to shut down.
bool IsPythonEnding();

}  // namespace accel::sim::internal
