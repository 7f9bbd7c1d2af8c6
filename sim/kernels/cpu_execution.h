// The second of an operator's three steps.
#pragma once

#include "ATen/core/stack.h"

#include "accel/sim/kernels/footprint.h"
#include "accel/sim/kernels/operator_facts.h"

namespace accel::sim::internal {

// Runs the CPU's kernel on the device's tensors, in their own memory. It
// replaces the arguments on `stack` with the results, as device tensors, and
// adds those to `footprint`. If the device runs out of memory, no argument has
// changed.
void ExecuteOnCpu(const c10::OperatorHandle& op, const OperatorFacts& facts,
                  torch::jit::Stack& stack, Footprint& footprint);

}  // namespace accel::sim::internal
