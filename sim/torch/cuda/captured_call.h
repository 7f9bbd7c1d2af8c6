// One call of an operator in a CUDA graph.
//
// Capturing must allocate the results and change no memory. So the kernel is
// rehearsed on scratch memory, which gives the results' shapes. A replay runs
// it again on the captured addresses, and puts its results where they were
// then.
#pragma once

#include <functional>

#include "ATen/core/stack.h"

#include "accel/sim/machine/driver.h"

namespace accel::sim::internal {

// Replaces the arguments on the stack with the results.
using StackKernel = std::function<void(torch::jit::Stack&)>;

// Adds a node to the capturing stream. The stack holds just the arguments, and
// gets results whose values are yet to come. `is_copy` is for copy_, whose CPU
// tensor is read or written at each replay. Any other is read now.
void CaptureCall(StreamRef stream, torch::jit::Stack& stack, StackKernel kernel,
                 bool is_copy);

}  // namespace accel::sim::internal
